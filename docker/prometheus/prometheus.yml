global:
  scrape_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: fetchfence
    static_configs:
      - targets: ["127.0.0.1:9464"]
