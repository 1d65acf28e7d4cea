# Gives the routing proxy the place behind turngate that vLLM has elsewhere.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, labelSelector: turngate!=skip}
    patch: |
      # Port 8000 becomes turngate's. A proxy with a port for each data-parallel rank fails the last test,
      # because the other ranks would go unguarded.
      - {op: test, path: /spec/template/spec/initContainers/0/name, value: routing-proxy}
      - {op: test, path: /spec/template/spec/initContainers/0/ports/0/containerPort, value: 8000}
      - {op: move, from: /spec/template/spec/initContainers/0/ports/0, path: /spec/template/spec/containers/1/ports/-}
      - {op: test, path: /spec/template/spec/initContainers/0/ports, value: []}
      - {op: add, path: /spec/template/spec/initContainers/0/args/-, value: --port=8001}
      - {op: add, path: /spec/template/spec/initContainers/0/args/-, value: --secure-proxy=false}

      # vLLM stays on 8200, where the proxy and llm-d's scrapers expect it, so the added --host and --port go again.
      - {op: remove, path: /spec/template/spec/containers/0/args/-1}
      - {op: remove, path: /spec/template/spec/containers/0/args/-1}
      - {op: replace, path: /spec/template/spec/containers/0/startupProbe/exec/command/3, value: "127.0.0.1:8200"}
      - {op: replace, path: /spec/template/spec/containers/0/readinessProbe/exec/command/3, value: "127.0.0.1:8200"}
      - {op: replace, path: /spec/template/spec/containers/0/livenessProbe/exec/command/3, value: "127.0.0.1:8200"}
