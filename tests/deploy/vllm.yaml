# An ordinary vLLM Deployment, as a user would have it before adding turngate.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: qwen
spec:
  replicas: 2
  selector:
    matchLabels: {app: qwen}
  template:
    metadata:
      labels: {app: qwen}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 2000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: vllm/vllm-openai:v0.32.0
          command: [vllm, serve]
          args: [Qwen/Qwen3-4B, --host, 0.0.0.0, --port, "8000"]
          env:
            - name: VLLM_API_KEY
              valueFrom:
                secretKeyRef: {name: vllm-key, key: token}
          ports:
            - {name: http, containerPort: 8000}
          livenessProbe:
            httpGet: {path: /health, port: 8000}
            initialDelaySeconds: 120
            failureThreshold: 5
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 7
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          resources:
            limits: {nvidia.com/gpu: 1}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: shm
          emptyDir: {medium: Memory}
---
apiVersion: v1
kind: Service
metadata:
  name: qwen
spec:
  selector: {app: qwen}
  ports:
    - {name: by-name, port: 80, targetPort: http}
    - {name: by-number, port: 8000, targetPort: 8000}
