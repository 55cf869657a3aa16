# Adds the sidecar to each Terraform resource that has the label below.
# docs/sidecar.md says what the resource itself must hold.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  # A JSON patch rewrites the resource in block style. Without this one, the
  # comments in sidecar.yaml would break a resource that is written with {braces}.
  - target: &roots {group: infra.contrib.fluxcd.io, kind: Terraform, labelSelector: tokenbroker/sidecar=true}
    patch: |
      - {op: test, path: /kind, value: Terraform}

  - target: *roots
    path: sidecar.yaml

  # A volume may have one source only, so these three take `secret` out again
  # where the resource names no Secret, as with a CSI driver. kustomize can
  # select by label but not by field, so a label briefly holds the Secret's name.
  - target: *roots
    patch: |
      - {op: test, path: /spec/runnerPodTemplate/spec/volumes/1/name, value: tokenbroker-secret}
      - {op: copy, from: /spec/runnerPodTemplate/spec/volumes/1/secret/secretName, path: /metadata/labels/tokenbroker~1secret}
  - target: {group: infra.contrib.fluxcd.io, kind: Terraform, labelSelector: tokenbroker/secret=null}
    patch: |
      - {op: remove, path: /spec/runnerPodTemplate/spec/volumes/1/secret}
  - target: *roots
    patch: |
      - {op: remove, path: /metadata/labels/tokenbroker~1secret}
