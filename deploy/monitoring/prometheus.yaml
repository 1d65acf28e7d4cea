# For Compose. On Kubernetes, pod-monitor.yaml does this job.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: turngate
    static_configs:
      - targets: ["turngate:8091"]
  - job_name: vllm # relayed by turngate
    static_configs:
      - targets: ["turngate:8090"]
