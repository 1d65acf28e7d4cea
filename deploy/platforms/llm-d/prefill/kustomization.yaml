# Keeps turngate off the pods that answer only the routing proxy.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment|LeaderWorkerSet, name: "(.*-)?(prefill|encode)"}
    patch: |
      kind: Deployment
      metadata: {name: any, labels: {turngate: skip}}
