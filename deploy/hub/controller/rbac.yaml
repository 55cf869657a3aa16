# The rights of tofu-controller 0.16.5 in flux-system, without the branch planner.
# Runners get theirs from ../tenant.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tofu-controller
rules:
  # The controller caches these kinds for the whole cluster, and does not work
  # with less. It can therefore read the hub's Secrets: run no root in its namespace.
  - apiGroups: [""]
    resources: [pods, secrets, configmaps]
    verbs: [get, list, watch]
  - apiGroups: [source.toolkit.fluxcd.io]
    resources: [gitrepositories, ocirepositories, buckets]
    verbs: [get, list, watch]
  - apiGroups: [infra.contrib.fluxcd.io]
    resources: [terraforms]
    verbs: [get, list, watch, patch]
  - apiGroups: [infra.contrib.fluxcd.io]
    resources: [terraforms/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tofu-controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tofu-controller
subjects:
  - kind: ServiceAccount
    name: tofu-controller
    namespace: flux-system
---
# Each root's namespace binds this one. It covers the runner's pod and its certificate.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tofu-controller-runners
rules:
  - apiGroups: [""]
    resources: [pods, secrets]
    verbs: [create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tofu-controller-leader
  namespace: flux-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tofu-controller-leader
  namespace: flux-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tofu-controller-leader
subjects:
  - kind: ServiceAccount
    name: tofu-controller
    namespace: flux-system
