{{- $scheme := empty .Values.tlsSecret | ternary "HTTP" "HTTPS" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "turngate.name" . }}
  labels: {{- include "turngate.selector" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "turngate.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "turngate.selector" . | nindent 8 }}
      annotations:
        # Settings are read at start, so an edit has to replace the pods. Policies are reloaded.
        checksum/config: {{ include "turngate.config" . | sha256sum | quote }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The sleep below, the drain, and 10 s to exit.
      terminationGracePeriodSeconds: {{ add 10 (ceil .Values.settings.drain_timeout) 10 }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      containers:
        - name: turngate
          image: {{ .Values.image | quote }}
          workingDir: /etc/turngate/policy # so that the settings name a policy by its file's name alone
          args:
            - serve
            - {{ required "Set backend to the URL of the model server." .Values.backend | print "--backend=" | quote }}
            - "--host=::" # IPv6 and IPv4
            - --port=8000
            - --metrics-port=8091
            - --config=/etc/turngate/config/config.yaml
            {{- if .Values.keys.checkClients }}
            - --api-key-file=/etc/turngate/keys/api-keys
            {{- end }}
            {{- if .Values.tlsSecret }}
            - --ssl-certfile=/etc/turngate/tls/tls.crt
            - --ssl-keyfile=/etc/turngate/tls/tls.key
            {{- end }}
          env:
            - name: TURNGATE_BACKEND_API_KEY
              valueFrom:
                secretKeyRef: {name: {{ .Values.keys.secret | quote }}, key: backend-api-key, optional: true}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: gateway, containerPort: 8000}
            - {name: gateway-metrics, containerPort: 8091}
          readinessProbe:
            httpGet: {path: /ready, port: gateway, scheme: {{ $scheme }} }
            periodSeconds: 5
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /health, port: gateway, scheme: {{ $scheme }} }
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            preStop:
              sleep: {seconds: 10} # an idle turngate exits at once, and routing takes a moment to catch up
          resources: {{ toJson .Values.resources }}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            # No subPath: such a mount never sees an edit.
            - {name: policy, mountPath: /etc/turngate/policy, readOnly: true}
            - {name: config, mountPath: /etc/turngate/config, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.keys.checkClients }}
            - {name: keys, mountPath: /etc/turngate/keys, readOnly: true}
            {{- end }}
            {{- if .Values.tlsSecret }}
            - {name: tls, mountPath: /etc/turngate/tls, readOnly: true}
            {{- end }}
      volumes:
        - name: policy
          configMap:
            name: {{ include "turngate.name" . }}-policies
        - name: config
          configMap:
            name: {{ include "turngate.name" . }}-config
        - name: tmp
          emptyDir: {}
        {{- if .Values.keys.checkClients }}
        - name: keys
          secret:
            secretName: {{ .Values.keys.secret | quote }}
            items: [{key: api-keys, path: api-keys}]
        {{- end }}
        {{- with .Values.tlsSecret }}
        - name: tls
          secret:
            secretName: {{ quote . }}
        {{- end }}
