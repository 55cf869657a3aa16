# The hub's dashboard, in a ConfigMap with the label that Grafana's sidecar looks for.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: tokenbroker-dashboard
    files: [tokenbroker.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}
      # Flux would otherwise take Grafana's variables for its own.
      annotations: {kustomize.toolkit.fluxcd.io/substitute: disabled}
