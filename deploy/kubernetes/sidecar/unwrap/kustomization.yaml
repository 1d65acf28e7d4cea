# Makes each LeaderWorkerSet pass for a Deployment until ../rewrap undoes it.
# Kustomize merges containers by name only in the kinds that it knows, and would otherwise replace the list.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  # A leader template may hold the server that clients reach, so a set that has one fails the build
  # unless it is labelled `turngate: leader`.
  - target: {kind: LeaderWorkerSet, labelSelector: "turngate notin (skip, leader)"}
    patch: |
      - {op: test, path: /spec/leaderWorkerTemplate/leaderTemplate, value: null}
      - {op: move, from: /spec/leaderWorkerTemplate/workerTemplate, path: /spec/template}
  - target: {kind: LeaderWorkerSet, labelSelector: turngate=leader}
    patch: |
      - {op: move, from: /spec/leaderWorkerTemplate/leaderTemplate, path: /spec/template}
  - target: &sets {kind: LeaderWorkerSet, labelSelector: turngate!=skip}
    patch: |
      kind: LeaderWorkerSet
      metadata: {name: any, annotations: {turngate: unwrapped}}
  - target: *sets
    patch: |
      - {op: move, from: /apiVersion, path: /spec/setApiVersion}
      - {op: add, path: /apiVersion, value: apps/v1}
      - {op: replace, path: /kind, value: Deployment}

  # This kind would be left unguarded, so it fails the build. Kustomize quotes the path in its error.
  - target: {kind: DisaggregatedSet, labelSelector: turngate!=skip}
    patch: |
      - {op: remove, path: "/turngate cannot guard a DisaggregatedSet: label it turngate=skip"}
