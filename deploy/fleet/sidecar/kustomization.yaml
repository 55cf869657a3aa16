# The broker, for the components beside this one. They supply the ConfigMap.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: sidecar.yaml
    target:
      kind: Deployment|StatefulSet
      name: argocd-server|argocd-application-controller
  - path: sidecar.yaml
    target:
      kind: Deployment
      namespace: projectsveltos
      name: addon-controller|techsupport-controller|mcp-server|(access|classifier|event|hc|sc)-manager
