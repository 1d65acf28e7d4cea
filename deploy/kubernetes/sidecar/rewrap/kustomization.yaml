# Turns back into LeaderWorkerSets what ../unwrap made Deployments.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configurations:
  - references.yaml
patches:
  - target: {annotationSelector: turngate=unwrapped, labelSelector: turngate!=leader}
    patch: |
      - {op: move, from: /spec/template, path: /spec/leaderWorkerTemplate/workerTemplate}
  - target: {annotationSelector: turngate=unwrapped, labelSelector: turngate=leader}
    patch: |
      - {op: move, from: /spec/template, path: /spec/leaderWorkerTemplate/leaderTemplate}
  - target: {annotationSelector: turngate=unwrapped}
    patch: |
      - {op: move, from: /spec/setApiVersion, path: /apiVersion}
      - {op: replace, path: /kind, value: LeaderWorkerSet}
      - {op: remove, path: /metadata/annotations/turngate}
