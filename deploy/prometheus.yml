global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # One job for each model, with every replica as a target: a load balancer would mix their counters.
  # One endpoint holds both Lethegate's metrics and vLLM's.
  - job_name: lethegate
    file_sd_configs:
      - files: [targets.yml] # Compose writes it, as [{ targets: ["lethegate:8000"] }]
