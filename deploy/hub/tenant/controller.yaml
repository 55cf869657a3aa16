# The controller can start runners only in a namespace with this binding.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tofu-controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tofu-controller-runners
subjects:
  - kind: ServiceAccount
    name: tofu-controller
    namespace: flux-system
