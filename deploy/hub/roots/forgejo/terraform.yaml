apiVersion: infra.contrib.fluxcd.io/v1alpha2
kind: Terraform
metadata:
  name: forgejo-config
  labels:
    tokenbroker/sidecar: "true"
spec:
  interval: 10m
  approvePlan: auto
  path: ./forgejo
  sourceRef:
    kind: GitRepository
    name: iac
  varsFrom:
    - kind: Secret
      name: forgejo-config-vars
