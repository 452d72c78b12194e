# Built from the Dockerfile and pushed to your own registry. Required.
image: ""
imagePullSecrets: []

model: HuggingFaceTB/SmolLM2-135M-Instruct
# More flags for `lethegate serve`, such as [--max-model-len=8192].
args: []
# More variables for servers, workers and Jobs, as in a container's `env`.
env: []

# More than one needs `postgresql`.
replicas: 1
# Keep the policy in the database that the Secret's LETHEGATE_DATABASE names, and not in SQLite.
postgresql: false

# A Secret of yours, so that no key passes through Helm's records. It holds VLLM_API_KEY and LETHEGATE_ADMIN_KEY,
# and may hold LETHEGATE_ADMIN_KEYS, LETHEGATE_WORKER_KEY, LETHEGATE_DATABASE, HF_TOKEN, LETHEGATE_SIGNING_KEY (for
# evidence), LETHEGATE_JUDGE_KEY, LETHEGATE_OIDC_CLIENT_SECRET and OTEL_EXPORTER_OTLP_HEADERS.
secret: lethegate
# Callers use stored keys or tokens, so the Secret need not hold VLLM_API_KEY.
requireKey: false

# A port such as 8001 moves the admin API, the console and /metrics to the Service RELEASE-admin. 0 leaves them on 8000.
adminPort: 0

# Sign-in through an OpenID Connect provider, which needs all three. The other --oidc flags go in `args`.
oidc:
  issuer: ""
  clientId: ""
  # Such as [privacy-team=operator, support=viewer].
  roles: []

# An OTLP/HTTP endpoint to which decision records go as spans, such as http://collector:4318/v1/traces.
decisionSpans: ""

# For each replica. More than one GPU means tensor parallelism.
gpus: 1
# A swap loads the new weights once more in Transformers, so add the checkpoint's size to the memory if you will swap.
resources:
  requests: { cpu: 4, memory: 16Gi }
sharedMemory: 8Gi
nodeSelector: {}
tolerations:
  - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }

# How long a download and a start may take.
startupSeconds: 1800
# How long answers under way may take at a swap or a stop.
drainSeconds: 30

# Each replica's own volumes: its state with copies of checkpoints, and downloaded models and compiled kernels.
storage:
  className: ""
  state: 100Gi
  home: 100Gi

# The volume that workers and Jobs write checkpoints to and every replica reads, at /checkpoints.
checkpoints:
  existingClaim: ""
  className: ""
  accessMode: ReadWriteMany
  size: 200Gi

# The pods' identity, which a cloud can grant access to a bucket. Add --checkpoint-store=s3://BUCKET/PREFIX to `args`.
serviceAccount:
  create: true
  # Default: the release's name, or the namespace's own account if none is created.
  name: ""
  # Such as eks.amazonaws.com/role-arn or iam.gke.io/gcp-service-account.
  annotations: {}

serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}

# Carries out the erasures that are started in the console. Only one edit runs at a time, so one is enough.
worker:
  replicas: 1
  # More flags for `lethegate worker`, such as [--store=s3://BUCKET/PREFIX].
  args: []
  # Give it the Secret's LETHEGATE_WORKER_KEY, which can only carry out erasures, in place of the admin key.
  ownKey: false
  # 0 or 1. A CPU serves only for a small model, but a GPU is held even while there is nothing to erase.
  gpus: 0
  resources:
    requests: { cpu: 4, memory: 16Gi }
  # Downloaded models, and what an edit resumes from.
  storage: 200Gi
  # An existing account that may write to the bucket. Default: the servers'.
  serviceAccountName: ""

# One run of `lethegate`, such as [erase, request-4711, /input/forget.csv]. Rendered only when `args` is set.
job:
  args: []
  # A Secret whose files appear in /input.
  inputSecret: ""
  gpus: 1
  resources:
    requests: { cpu: 4, memory: 32Gi }
  # An existing account that may write to the bucket, which the servers' should only read. Default: theirs.
  serviceAccountName: ""
  deadlineSeconds: 86400
  # Its log is deleted with it.
  keepSeconds: 86400
