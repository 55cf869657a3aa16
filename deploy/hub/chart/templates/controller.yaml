{{- /*
The least rights of tofu-controller 0.16.5. Each root's namespace adds the right to start runners there.
They outlast the release, since without them the controller could not finish deleting the roots.
*/}}
{{- $controller := .Values.controller }}
{{- if and $controller.rights (include "tokenbroker.roots" . | fromJson) }}
{{- $name := printf "%s:%s:tofu-controller" .Release.Namespace .Release.Name }}
{{- $keep := include "tokenbroker.keep" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $name }}
  annotations: {{ $keep }}
rules:
  # The controller caches these kinds for the whole cluster, and does not work
  # with less. It can therefore read the hub's Secrets: run no root in its namespace.
  - {apiGroups: [""], resources: [pods, secrets, configmaps], verbs: [get, list, watch]}
  - {apiGroups: [source.toolkit.fluxcd.io], resources: [gitrepositories, ocirepositories, buckets], verbs: [get, list, watch]}
  - {apiGroups: [infra.contrib.fluxcd.io], resources: [terraforms], verbs: [get, list, watch, patch]}
  - {apiGroups: [infra.contrib.fluxcd.io], resources: [terraforms/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $name }}
  annotations: {{ $keep }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote $controller.serviceAccount }}, namespace: {{ quote $controller.namespace }}}
{{- include "tokenbroker.role" (dict "name" $name "namespace" $controller.namespace "annotations" $keep
  "account" $controller.serviceAccount "accountNamespace" $controller.namespace
  "rules" (list `{apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}`)) }}
{{- end }}
