# Keep the jobs that you need. honor_labels lets each process's own host, job_id and rank stand.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # For jobs run with --metrics-file-sd /shared/memviz and --metrics-host 0.0.0.0.
  - job_name: memviz
    honor_labels: true
    file_sd_configs:
      - files: [/shared/memviz/*.json]
        refresh_interval: 30s  # a network file system does not announce new files

  # With no shared folder: one known port on each machine, which answers for all its ranks and workers.
  - job_name: memviz-hosts
    honor_labels: true
    metrics_path: /metrics/all
    static_configs:
      - targets: ["gpu-node-1:9464"]
    relabel_configs:
      # A process that is on its own does not name its host.
      - {source_labels: [__address__], regex: '(.*):\d+', target_label: host}

  # For --metrics-push.
  - job_name: pushgateway
    honor_labels: true
    static_configs:
      - targets: ["pushgateway:9091"]
