apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: turngate-policy
    files: [policy.yaml]
    options:
      # With a hash in the name, each edit would replace the pods and load the model again.
      disableNameSuffixHash: true
