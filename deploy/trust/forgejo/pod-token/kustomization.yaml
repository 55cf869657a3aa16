# Makes the pod's own token the credential of a root that has a sidecar and no hub.
# List it after the sidecar's component, in the Forgejo root alone.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {group: infra.contrib.fluxcd.io, kind: Terraform, labelSelector: tokenbroker/sidecar=true}
    path: volume.yaml
