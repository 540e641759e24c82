# A scrape config for Prometheus. Beside it, save a token that can only read:
#   bus token issue --person prometheus --read-only > crossbus.token

rule_files:
  - prometheus-rules.yml

scrape_configs:
  - job_name: crossbus
    scrape_interval: 15s
    authorization:
      credentials_file: crossbus.token
    # Behind a proxy, set these to match web.public_url:
    # scheme: https
    # metrics_path: /bus/metrics
    static_configs:
      - targets: ["127.0.0.1:8737"]  # with several hosts, list each
