# For KServe's LLMInferenceService: a configuration named `turngate`, and the policy that it mounts.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - config.yaml
  - ../../policy
