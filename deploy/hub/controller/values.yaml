# Values for tofu-controller's own chart. rbac.yaml replaces the rights that it
# would give, under which any runner reads and writes every Secret in the cluster.
rbac:
  create: false
serviceAccount:
  name: tofu-controller
runner:
  serviceAccount:
    create: false
