# Values for tofu-controller's own chart. With its default rights, a runner in flux-system reads and
# writes every Secret in the cluster. The hub's chart gives the controller narrower ones instead.
rbac:
  create: false
serviceAccount:
  name: tofu-controller
runner:
  serviceAccount:
    create: false
