# One gateway on one GPU, with a worker, Prometheus and Grafana. docs/how-to/deploy.md shows how to start it.
name: lethegate

services:
  lethegate:
    build: .
    image: lethegate
    # Compose splits this into words as a shell would, and runs no shell. SERVE_FLAGS takes any others, such as sign-in's.
    command: >-
      "${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}" --checkpoint-store=/checkpoints --drain-deadline=30
      ${ADMIN_PORT:+--admin-port=${ADMIN_PORT}} ${SERVE_FLAGS:-}
    environment:
      VLLM_API_KEY: ${VLLM_API_KEY:?set it to the key that clients will send}
      LETHEGATE_ADMIN_KEYS:
      LETHEGATE_ADMIN_KEY:
      LETHEGATE_WORKER_KEY_FILE: &worker-key /var/lib/lethegate-worker-key/key # made at the first start
      LETHEGATE_SIGNING_KEY:
      LETHEGATE_OIDC_CLIENT_SECRET:
      OTEL_EXPORTER_OTLP_HEADERS:
      HF_TOKEN:
      LETHEGATE_URL: http://127.0.0.1:${ADMIN_PORT:-8000} # for commands that are run in the container
    ports: ["127.0.0.1:8000:8000", "127.0.0.1:${ADMIN_PORT:-8000}:${ADMIN_PORT:-8000}"]
    volumes:
      - state:/var/lib/lethegate
      - worker-key:/var/lib/lethegate-worker-key
      - checkpoints:/checkpoints
      - cache:/home/lethegate/.cache
    shm_size: 8gb
    init: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # The server exits when its engine dies, and relies on being started again.
    restart: unless-stopped
    # Longer than --drain-deadline, or Docker would cut the last answers short.
    stop_grace_period: 60s
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

  worker:
    image: lethegate
    pull_policy: never # it is the server's
    entrypoint: [lethegate, worker]
    command: --name=worker --work=/var/lib/lethegate ${WORKER_FLAGS:-}
    environment:
      LETHEGATE_URL: http://lethegate:${ADMIN_PORT:-8000}
      LETHEGATE_WORKER_KEY_FILE: *worker-key
      LETHEGATE_JUDGE_KEY:
      HF_TOKEN:
      # The server fills its own GPU, so the worker takes the CPU unless this gives it the number of another.
      CUDA_VISIBLE_DEVICES: ${WORKER_GPU:-}
    volumes:
      - worker:/var/lib/lethegate
      - worker-key:/var/lib/lethegate-worker-key
      - checkpoints:/checkpoints
      - cache:/home/lethegate/.cache
    depends_on: [lethegate]
    healthcheck: { disable: true } # the image's own asks a server
    init: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    configs: [{ source: targets, target: /etc/prometheus/targets.yml }]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it to a password for Grafana's admin}
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana:/etc/grafana/provisioning:ro
      - ./deploy/grafana-dashboard.json:/var/lib/grafana/dashboards/lethegate.json:ro
      - grafana:/var/lib/grafana
    depends_on: [prometheus]
    restart: unless-stopped

configs:
  targets:
    content: '[{ targets: ["lethegate:${ADMIN_PORT:-8000}"] }]'

volumes:
  state:
  worker:
  worker-key:
  checkpoints:
  cache:
  prometheus:
  grafana:
