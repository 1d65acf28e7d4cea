apiVersion: v1
kind: Service
metadata:
  name: {{ include "turngate.name" . }}
  labels: {{- include "turngate.selector" . | nindent 4 }}
spec:
  selector: {{- include "turngate.selector" . | nindent 4 }}
  ports:
    - name: {{ if .Values.tlsSecret }}https{{ else }}http{{ end }}
      port: 8000
      targetPort: gateway
