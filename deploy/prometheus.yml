global:
  scrape_interval: 15s

scrape_configs:
  # One endpoint holds both Lethegate's metrics and vLLM's.
  - job_name: lethegate
    static_configs:
      - targets: ["127.0.0.1:8000"]
