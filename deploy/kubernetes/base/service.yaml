apiVersion: v1
kind: Service
metadata:
  name: turngate
spec:
  ports:
    - name: http
      port: 8000
      targetPort: gateway
