# For KServe's LLMInferenceService: the configurations `turngate` and `turngate-tls`, and the policy.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - config.yaml
  - tls.yaml
  - ../../policy
