# Adds the sidecar to each Terraform resource that has the label below.
# docs/tofu-controller.md says what the resource itself must hold.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: sidecar.yaml
    target:
      group: infra.contrib.fluxcd.io
      kind: Terraform
      labelSelector: tokenbroker/sidecar=true
