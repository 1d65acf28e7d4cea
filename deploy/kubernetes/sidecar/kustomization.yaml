# Adds turngate to each Deployment and LeaderWorkerSet that is not labelled `turngate: skip`.
# vLLM must be the first container. turngate takes over port 8000, so Services and scrapers stay as they are,
# and vLLM moves to loopback.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components:
  - unwrap
  - add
  - rewrap
