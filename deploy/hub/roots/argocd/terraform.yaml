apiVersion: infra.contrib.fluxcd.io/v1alpha2
kind: Terraform
metadata:
  name: argocd-config
  labels:
    tokenbroker/sidecar: "true"
spec:
  interval: 10m
  approvePlan: auto
  path: ./argocd
  sourceRef:
    kind: GitRepository
    name: iac
  varsFrom:
    - kind: Secret
      name: argocd-config-vars
