apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: turngate
spec:
  selector:
    matchLabels:
      turngate: enabled
  podMetricsEndpoints:
    - port: gateway-metrics
      interval: 15s
      relabelings:
        - {action: keep, sourceLabels: [__meta_kubernetes_pod_phase], regex: Pending|Running}
        - {action: replace, targetLabel: job, replacement: turngate}
        # While a pod is pending, vLLM is loading and turngate has not been started. Another alert gives it longer.
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_phase]
          regex: Pending
          targetLabel: job
          replacement: turngate-pending
    # Only the base names this port. A pod with the component keeps the vLLM scrape that it had.
    - port: gateway
      interval: 15s
      relabelings:
        - {action: keep, sourceLabels: [__meta_kubernetes_pod_phase], regex: Running}
        - {action: replace, targetLabel: job, replacement: vllm}
