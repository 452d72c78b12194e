{{- /* `helm upgrade --reuse-values` of an older release gives no `worker` at all. */}}
{{- if (.Values.worker).replicas }}
# A StatefulSet, so that a restarted worker finds the folder that it resumes from.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name | trunc 45 }}-worker
  labels: {{- include "lethegate.labels" (list . "worker") | nindent 4 }}
spec:
  serviceName: {{ .Release.Name | trunc 45 }}-worker
  replicas: {{ .Values.worker.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "lethegate.labels" (list . "worker") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "lethegate.labels" (list . "worker") | nindent 8 }}
    spec:
      {{- include "lethegate.pod" . | nindent 6 }}
      serviceAccountName: {{ .Values.worker.serviceAccountName | default (include "lethegate.serviceAccount" .) | quote }}
      containers:
        - name: lethegate
          {{- include "lethegate.container" (list . .Values.worker) | nindent 10 }}
          command: [lethegate]
          args:
            - worker
            - --work=/home/lethegate/work
            {{- include "lethegate.words" .Values.worker.args | indent 12 }}
          env:
            - { name: LETHEGATE_URL, value: {{ include "lethegate.adminUrl" . | quote }} }
            {{- include "lethegate.fromSecret" (list . (ternary "LETHEGATE_WORKER_KEY" "LETHEGATE_ADMIN_KEY" (eq .Values.worker.ownKey true)) false) | nindent 12 }}
            {{- range list "HF_TOKEN" "LETHEGATE_JUDGE_KEY" }}
            {{- include "lethegate.fromSecret" (list $ . true) | nindent 12 }}
            {{- end }}
            {{- if not .Values.worker.gpus }}
            # The image would otherwise see the GPUs of a node's other pods.
            - { name: CUDA_VISIBLE_DEVICES, value: "" }
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          volumeMounts:
            - { name: home, mountPath: /home/lethegate }
            - { name: checkpoints, mountPath: /checkpoints }
            - { name: shm, mountPath: /dev/shm }
      volumes:
        - name: checkpoints
          persistentVolumeClaim: { claimName: {{ include "lethegate.checkpointClaim" . }} }
        {{- include "lethegate.sharedMemory" . | nindent 8 }}
  volumeClaimTemplates:
    - metadata: { name: home }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ .Values.worker.storage }} }
{{- end }}
