# Scrapes the two workers of docker-compose.yml; for one machine, keep the first target alone.
# Put a read key in the file `tidefeed.key` beside this one, or drop `authorization` if the server
# has no keys. Then: prometheus --config.file infra/prometheus/prometheus.yml
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  - job_name: tidefeed
    authorization:
      credentials_file: tidefeed.key
    static_configs:
      - targets: ["127.0.0.1:8080", "127.0.0.1:8081"]
