# Adds turngate's container and its policy to Deployments.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - ../../../policy
patches:
  # A merge finds a container by name, so vLLM's is set aside until the merge is done.
  - target: &deployments
      kind: Deployment
      labelSelector: turngate!=skip
    patch: |
      - {op: move, from: /spec/template/spec/containers/0/name, path: /spec/backendName}
      - {op: add, path: /spec/template/spec/containers/0/name, value: turngate-backend}
  - target: *deployments
    path: pod.yaml
  # Of a repeated flag, vLLM takes the last.
  - target: *deployments
    patch: |
      - {op: move, from: /spec/backendName, path: /spec/template/spec/containers/0/name}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --host=127.0.0.1}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --port=8001}
