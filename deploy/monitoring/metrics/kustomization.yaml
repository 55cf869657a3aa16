# Turns on metrics_addr in each sidecar, and labels its pod for the PodMonitor.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: port.yaml
    target: {group: infra.contrib.fluxcd.io, kind: Terraform, labelSelector: tokenbroker/sidecar=true}
