{{- if and (gt (int .Values.replicas) 1) (not .Values.postgresql) }}
{{- fail "More than one replica needs postgresql=true. On SQLite each would enforce a policy of its own." }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "lethegate.labels" (list . "server") | nindent 4 }}
spec:
  serviceName: {{ .Release.Name }}-replicas
  replicas: {{ .Values.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "lethegate.labels" (list . "server") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "lethegate.labels" (list . "server") | nindent 8 }}
    spec:
      {{- include "lethegate.pod" . | nindent 6 }}
      serviceAccountName: {{ include "lethegate.serviceAccount" . | quote }}
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 30 }}
      containers:
        - name: lethegate
          {{- include "lethegate.container" (list . .Values) | nindent 10 }}
          command: [lethegate]
          args:
            {{- include "lethegate.words" (list "serve" .Values.model) | indent 12 }}
            - --host=0.0.0.0
            - --port=8000
            - --checkpoint-store=/checkpoints
            - --drain-deadline={{ int .Values.drainSeconds }}
            {{- if gt (int .Values.gpus) 1 }}
            - --tensor-parallel-size={{ .Values.gpus }}
            {{- end }}
            {{- include "lethegate.accessFlags" .Values | indent 12 }}
            {{- include "lethegate.words" .Values.args | indent 12 }}
          env:
            {{- include "lethegate.fromSecret" (list . "VLLM_API_KEY" .Values.requireKey) | nindent 12 }}
            {{- include "lethegate.fromSecret" (list . "LETHEGATE_ADMIN_KEY" false) | nindent 12 }}
            {{- range list "LETHEGATE_ADMIN_KEYS" "LETHEGATE_WORKER_KEY" "HF_TOKEN" "LETHEGATE_SIGNING_KEY" "LETHEGATE_OIDC_CLIENT_SECRET" "OTEL_EXPORTER_OTLP_HEADERS" }}
            {{- include "lethegate.fromSecret" (list $ . true) | nindent 12 }}
            {{- end }}
            {{- with .Values.adminPort }}
            # For commands that are run in the pod.
            - { name: LETHEGATE_URL, value: "http://127.0.0.1:{{ int . }}" }
            {{- end }}
            {{- if .Values.postgresql }}
            {{- include "lethegate.fromSecret" (list . "LETHEGATE_DATABASE" false) | nindent 12 }}
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - { name: http, containerPort: 8000 }
            {{- with .Values.adminPort }}
            - { name: admin, containerPort: {{ int . }} }
            {{- end }}
          # A refit or a lost database makes a replica unready, and a restart would help with neither.
          startupProbe:
            httpGet: { path: /live, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: {{ div (add .Values.startupSeconds 9) 10 }}
          livenessProbe:
            httpGet: { path: /live, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          lifecycle:
            # Lets the Service stop sending requests before the server starts turning them away.
            preStop:
              exec: { command: [sleep, "5"] }
          volumeMounts:
            - { name: state, mountPath: /var/lib/lethegate }
            - { name: home, mountPath: /home/lethegate }
            - { name: checkpoints, mountPath: /checkpoints, readOnly: true }
            - { name: shm, mountPath: /dev/shm }
      volumes:
        - name: checkpoints
          persistentVolumeClaim: { claimName: {{ include "lethegate.checkpointClaim" . }} }
        {{- include "lethegate.sharedMemory" . | nindent 8 }}
  volumeClaimTemplates:
    {{- range list "state" "home" }}
    - metadata: { name: {{ . }} }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $.Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ index $.Values.storage . }} }
    {{- end }}
