apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "turngate.name" . }}
  labels: {{- include "turngate.selector" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "turngate.selector" . | nindent 6 }}
