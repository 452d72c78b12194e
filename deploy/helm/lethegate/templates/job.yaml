{{- if .Values.job.args }}
apiVersion: batch/v1
kind: Job
metadata:
  # Nothing of the arguments is in the name: a subject's id may be personal data.
  name: {{ .Release.Name | trunc 45 }}-job-{{ randAlphaNum 6 | lower }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "lethegate.labels" (list . "job") | nindent 4 }}
spec:
  # A failed audit would fail again, hours later.
  backoffLimit: 0
  activeDeadlineSeconds: {{ int .Values.job.deadlineSeconds }}
  ttlSecondsAfterFinished: {{ int .Values.job.keepSeconds }}
  template:
    metadata:
      labels: {{- include "lethegate.labels" (list . "job") | nindent 8 }}
    spec:
      {{- include "lethegate.pod" . | nindent 6 }}
      serviceAccountName: {{ .Values.job.serviceAccountName | default (include "lethegate.serviceAccount" .) | quote }}
      restartPolicy: Never
      containers:
        - name: lethegate
          {{- include "lethegate.container" (list . .Values.job) | nindent 10 }}
          command: [lethegate]
          args: {{- include "lethegate.words" .Values.job.args | indent 12 }}
          env:
            - { name: LETHEGATE_URL, value: {{ include "lethegate.adminUrl" . | quote }} }
            {{- include "lethegate.fromSecret" (list . "LETHEGATE_ADMIN_KEY" false) | nindent 12 }}
            {{- include "lethegate.fromSecret" (list . "HF_TOKEN" true) | nindent 12 }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          volumeMounts:
            - { name: home, mountPath: /home/lethegate }
            - { name: checkpoints, mountPath: /checkpoints }
            - { name: shm, mountPath: /dev/shm }
            {{- if .Values.job.inputSecret }}
            - { name: input, mountPath: /input, readOnly: true }
            {{- end }}
      volumes:
        - { name: home, emptyDir: {} }
        - name: checkpoints
          persistentVolumeClaim: { claimName: {{ include "lethegate.checkpointClaim" . }} }
        {{- include "lethegate.sharedMemory" . | nindent 8 }}
        {{- with .Values.job.inputSecret }}
        - name: input
          secret: { secretName: {{ quote . }} }
        {{- end }}
{{- end }}
