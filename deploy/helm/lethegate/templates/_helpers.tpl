{{/* Labels for (list . COMPONENT). Services select on all three, so that no request goes to a Job. */}}
{{- define "lethegate.labels" -}}
app.kubernetes.io/name: lethegate
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "lethegate.checkpointClaim" -}}
{{ .Values.checkpoints.existingClaim | default (printf "%s-checkpoints" .Release.Name) | quote }}
{{- end }}

{{- define "lethegate.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (ternary .Release.Name "default" .Values.serviceAccount.create) }}
{{- end }}

{{/* Arguments as text. Kubernetes would replace $(NAME) in one by that variable, which may be a key. */}}
{{- define "lethegate.words" -}}
{{- range . }}
- {{ ternary (int64 .) . (kindIs "float64" .) | toString | replace "$" "$$" | toJson }}
{{- end }}
{{- end }}

{{/* The servers' flags for access and records. */}}
{{- define "lethegate.accessFlags" -}}
{{- $flags := ternary (list "--require-key") list .requireKey }}
{{- with .adminPort }}
{{- $flags = append $flags (printf "--admin-port=%d" (int .)) }}
{{- end }}
{{- with .oidc }}
{{- if and .issuer .clientId .roles }}
{{- $flags = concat $flags (list (print "--oidc-issuer=" .issuer) (print "--oidc-client-id=" .clientId)) }}
{{- range .roles }}
{{- $flags = append $flags (print "--oidc-role=" .) }}
{{- end }}
{{- else if or .issuer .clientId .roles }}
{{- fail "Sign-in needs oidc.issuer, oidc.clientId and at least one of oidc.roles." }}
{{- end }}
{{- end }}
{{- with .decisionSpans }}
{{- $flags = append $flags (print "--decision-spans=" .) }}
{{- end }}
{{- include "lethegate.words" $flags }}
{{- end }}

{{- define "lethegate.adminUrl" -}}
http://{{ .Release.Name }}{{ with .Values.adminPort }}-admin:{{ int . }}{{ else }}:8000{{ end }}
{{- end }}

{{/* A variable from the Secret, for (list . NAME OPTIONAL). */}}
{{- define "lethegate.fromSecret" -}}
- name: {{ index . 1 }}
  valueFrom:
    secretKeyRef: { name: {{ (first .).Values.secret | quote }}, key: {{ index . 1 }}, optional: {{ last . }} }
{{- end }}

{{/* What the pods of servers, workers and Jobs share. */}}
{{- define "lethegate.pod" -}}
# No pod calls the Kubernetes API. A cloud's workload identity does not need this token.
automountServiceAccountToken: false
# A Service named vllm would set VLLM_PORT, which vLLM reads.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- end }}

{{/* What their containers share, for (list . VALUES), where VALUES has `gpus` and `resources`. */}}
{{- define "lethegate.container" -}}
{{- $own := last . -}}
{{- $gpus := ternary (dict "limits" (dict "nvidia.com/gpu" $own.gpus)) dict (gt (int $own.gpus) 0) -}}
image: {{ required "Set `image` to the one that you built from the Dockerfile." (first .).Values.image | quote }}
securityContext:
  allowPrivilegeEscalation: false
  capabilities: { drop: [ALL] }
resources: {{ merge $gpus ($own.resources | default dict) | toJson }}
{{- end }}

{{- define "lethegate.sharedMemory" -}}
- name: shm
  emptyDir: { medium: Memory, sizeLimit: {{ .Values.sharedMemory }} }
{{- end }}
