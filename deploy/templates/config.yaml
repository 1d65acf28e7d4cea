apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "turngate.name" . }}-config
  labels: {{- include "turngate.selector" . | nindent 4 }}
data:
  config.yaml: {{ include "turngate.config" . | toJson }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "turngate.name" . }}-policies
  labels: {{- include "turngate.selector" . | nindent 4 }}
data: {{- include "turngate.policyFiles" . | fromJson | toYaml | nindent 2 }}
immutable: false # running pods reload it
