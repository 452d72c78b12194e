{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name | quote }}
  labels:
    {{- include "lethegate.labels" (list . "replicas") | nindent 4 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  # Gives job="lethegate", as deploy/prometheus.yml does.
  jobLabel: app.kubernetes.io/instance
  selector:
    matchLabels: {{- include "lethegate.labels" (list . "replicas") | nindent 6 }}
  endpoints:
    - { port: {{ if .Values.adminPort }}admin{{ else }}http{{ end }}, path: /metrics, interval: {{ .Values.serviceMonitor.interval }} }
{{- end }}
