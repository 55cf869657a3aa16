apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components: [../sidecar]
resources: [production.yaml]
configMapGenerator:
  - name: tokenbroker
    namespace: projectsveltos
    files: [tokenbroker.yaml]
secretGenerator:
  # Sveltos finds this by its name. It holds no credential, so it may live in git.
  - name: production-sveltos-kubeconfig
    namespace: projectsveltos
    files: [kubeconfig=production.kubeconfig]
    options:
      disableNameSuffixHash: true
# Sveltos has two names for its containers. They run as the sidecar's uid, 65532.
patches:
  - path: controller.yaml
    target:
      kind: Deployment
      namespace: projectsveltos
      name: addon-controller|techsupport-controller|mcp-server
  - path: manager.yaml
    target:
      kind: Deployment
      namespace: projectsveltos
      name: (access|classifier|event|hc|sc)-manager
