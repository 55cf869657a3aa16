apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components: [../sidecar]
resources: [production.yaml]
configMapGenerator:
  - name: tokenbroker
    files: [tokenbroker.yaml]
patches:
  - path: mounts.yaml
