apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: configmap-writer
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update, patch, delete]
---
# Repeat this for each namespace that the root manages. A ClusterRoleBinding
# would also open the ConfigMaps that steer the cluster, such as CoreDNS's.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kanidm-configmap-writers
  namespace: default
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: configmap-writer
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: kanidm:k8s_configmap_writers@idm.example.com
