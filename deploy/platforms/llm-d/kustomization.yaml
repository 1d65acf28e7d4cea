# Adds turngate to llm-d's decode pods that have a routing proxy: turngate on 8000, the proxy on 8001, then vLLM.
# Before the proxy, so that prefill and decode get the same request, whatever turngate changes in it or asks again.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components:
  - prefill
  - ../../kubernetes/sidecar/unwrap
  - ../../kubernetes/sidecar/add
  - proxy
  - ../../kubernetes/sidecar/rewrap
