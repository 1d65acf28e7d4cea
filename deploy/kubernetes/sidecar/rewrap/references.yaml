# So that a `namePrefix`, which renames the policy's ConfigMap, also reaches the volume that names it.
nameReference:
  - kind: ConfigMap
    fieldSpecs:
      - {kind: LeaderWorkerSet, path: spec/leaderWorkerTemplate/workerTemplate/spec/volumes/configMap/name}
      - {kind: LeaderWorkerSet, path: spec/leaderWorkerTemplate/leaderTemplate/spec/volumes/configMap/name}
