apiVersion: infra.contrib.fluxcd.io/v1alpha2
kind: Terraform
metadata:
  name: k8s-config
  labels:
    tokenbroker/sidecar: "true"
spec:
  interval: 10m
  approvePlan: auto
  path: ./k8s
  sourceRef:
    kind: GitRepository
    name: iac
  varsFrom:
    - kind: Secret
      name: k8s-config-vars
