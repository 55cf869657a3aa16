# Adds a sidecar that holds no secret to each Terraform resource that has the
# label below. It asks the hub for the targets that the pod is granted.
# An entry without `path` in the chart's `roots` makes the namespace and the grant.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components: [../../component]
patches:
  - target: {group: infra.contrib.fluxcd.io, kind: Terraform, labelSelector: tokenbroker/sidecar=true}
    path: hub.yaml
