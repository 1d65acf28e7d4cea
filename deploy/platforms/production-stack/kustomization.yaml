# Adds turngate to the engines in the output of `helm template` for vLLM's production-stack chart.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components:
  - engines
  - ../../kubernetes/sidecar
