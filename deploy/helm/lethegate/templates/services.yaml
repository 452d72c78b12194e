apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "lethegate.labels" (list . "server") | nindent 4 }}
spec:
  selector: {{- include "lethegate.labels" (list . "server") | nindent 4 }}
  ports:
    - { name: http, port: 8000, targetPort: http }
---
# Includes replicas that are not ready: their metrics say why, and their admin API can put it right.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-replicas
  labels: {{- include "lethegate.labels" (list . "replicas") | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "lethegate.labels" (list . "server") | nindent 4 }}
  ports:
    - { name: http, port: 8000, targetPort: http }
    {{- with .Values.adminPort }}
    - { name: admin, port: {{ int . }}, targetPort: admin }
    {{- end }}
{{- if .Values.adminPort }}
---
# A Service of its own, so that exposing the first one exposes only inference.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-admin
  labels: {{- include "lethegate.labels" (list . "admin") | nindent 4 }}
spec:
  selector: {{- include "lethegate.labels" (list . "server") | nindent 4 }}
  ports:
    - { name: admin, port: {{ int .Values.adminPort }}, targetPort: admin }
{{- end }}
