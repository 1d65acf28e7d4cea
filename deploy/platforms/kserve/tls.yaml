# Listed after `turngate` where KServe enables TLS: turngate ends it, and vLLM speaks plain HTTP on loopback.
apiVersion: serving.kserve.io/v1alpha2
kind: LLMInferenceServiceConfig
metadata:
  name: turngate-tls
spec:
  template:
    containers:
      - name: main
        # An empty value takes back the preset's flag.
        args: [--host=127.0.0.1, --port=8001, --ssl-certfile=, --ssl-keyfile=, --no-enable-ssl-refresh]
      - name: turngate
        env:
          - {name: TURNGATE_SSL_CERTFILE, value: /etc/turngate/tls/tls.crt}
          - {name: TURNGATE_SSL_KEYFILE, value: /etc/turngate/tls/tls.key}
        readinessProbe:
          httpGet: {path: /ready, port: 8000, scheme: HTTPS}
        livenessProbe:
          httpGet: {path: /health, port: 8000, scheme: HTTPS}
        volumeMounts:
          - {name: tls-certs, mountPath: /etc/turngate/tls, readOnly: true} # the preset's volume
