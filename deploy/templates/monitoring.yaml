{{- $labels := merge (include "turngate.selector" . | fromYaml) .Values.monitoring.labels }}

{{- if .Values.monitoring.podMonitor }}
{{- $monitor := .Files.Get "monitoring/pod-monitor.yaml" | fromYaml }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "turngate.name" . }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "turngate.selector" . | nindent 6 }}
  # turngate's own port only. Through a Service, each scrape of the backend could reach another of its pods.
  podMetricsEndpoints: {{- slice $monitor.spec.podMetricsEndpoints 0 1 | toYaml | nindent 4 }}
{{- end }}

{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "turngate.name" . }}
  labels: {{- toYaml $labels | nindent 4 }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "turngate.name" . }}-dashboard
  labels: {{- merge (dict) $labels (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  turngate.json: {{ .Files.Get "monitoring/grafana/dashboard.json" | toJson }}
{{- end }}
