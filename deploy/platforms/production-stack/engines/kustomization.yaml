# Readies the chart's engines for the sidecar, and keeps it off the router, the cache server and the rest.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  # The chart writes all of vLLM's flags into `command`. The test keeps a version that writes `args` from losing them.
  - target: {kind: Deployment, name: .*-deployment-vllm, labelSelector: turngate!=skip}
    patch: |
      - {op: test, path: /spec/template/spec/containers/0/args, value: null}
      - {op: add, path: /spec/template/spec/containers/0/args, value: []}
      - {op: add, path: /metadata/labels/turngate, value: enabled}
  - target: {kind: Deployment, labelSelector: turngate!=enabled}
    patch: |
      kind: Deployment
      metadata: {name: any, labels: {turngate: skip}}

  # A model with `raySpec` would be left unguarded, so it fails the build. Kustomize quotes the path in its error.
  - target: {kind: RayCluster, labelSelector: turngate!=skip}
    patch: |
      - {op: remove, path: "/turngate cannot guard a RayCluster: label it turngate=skip"}
