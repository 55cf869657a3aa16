apiVersion: v1
kind: Namespace
metadata:
  name: tofu
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: tofu, namespace: tofu}
---
# The backend needs the right to list Secrets, so the state must not share a namespace with the API token.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: tofu-state, namespace: tofu-state}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, create, update, delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: tofu-state, namespace: tofu-state}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tofu-state}
subjects:
  - {kind: ServiceAccount, name: tofu, namespace: tofu}
