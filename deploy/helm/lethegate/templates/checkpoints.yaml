{{- if not .Values.checkpoints.existingClaim }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "lethegate.checkpointClaim" . }}
  labels: {{- include "lethegate.labels" (list . "checkpoints") | nindent 4 }}
  annotations:
    # It may hold the only copy of the weights that a subject was erased from.
    helm.sh/resource-policy: keep
spec:
  accessModes: [{{ .Values.checkpoints.accessMode }}]
  {{- with .Values.checkpoints.className }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: { storage: {{ .Values.checkpoints.size }} }
{{- end }}
