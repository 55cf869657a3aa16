{{- /*
What each root's namespace holds, as in deploy/namespaces/base. All of it outlasts its entry and the release: the
state is in the namespace, and the controller needs the rest for the runner that finishes a resource's deletion.
*/}}
{{- $keep := include "tokenbroker.keep" . }}
{{- $controller := .Values.controller }}
{{- range $root := include "tokenbroker.roots" . | fromJson }}
{{- $namespace := quote $root.namespace }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace }}
  labels: {pod-security.kubernetes.io/enforce: restricted}
  annotations: {{ $keep }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tf-runner
  namespace: {{ $namespace }}
  annotations: {{ $keep }}
{{- with $.Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}

{{- $rules := list
  `{apiGroups: [""], resources: [secrets, configmaps], verbs: [get, list, create, update, delete]}`
  `{apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update, delete]}` }}
{{- include "tokenbroker.role" (dict "name" "tf-runner" "namespace" $root.namespace "rules" $rules
  "account" "tf-runner" "accountNamespace" $root.namespace "annotations" $keep) }}

{{- $rules = list `{apiGroups: [""], resources: [pods, secrets], verbs: [create, delete]}` }}
{{- if $controller.branchPlanner }}
  {{- $rules = concat $rules (list
    `{apiGroups: [infra.contrib.fluxcd.io], resources: [terraforms], verbs: [create, update, delete]}`
    `{apiGroups: [source.toolkit.fluxcd.io], resources: [gitrepositories], verbs: [create, update, delete]}`) }}
{{- end }}
{{- include "tokenbroker.role" (dict "name" "tofu-controller-runners" "namespace" $root.namespace "rules" $rules
  "account" $controller.serviceAccount "accountNamespace" $controller.namespace "annotations" $keep) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tf-runner
  namespace: {{ $namespace }}
  annotations: {{ $keep }}
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote $controller.namespace }}}
      ports:
        - {port: 30000, protocol: TCP}
---
apiVersion: v1
kind: Service
metadata:
  name: tf-runner
  namespace: {{ $namespace }}
  annotations: {{ $keep }}
spec:
  clusterIP: None
  ports:
    - {name: grpc, port: 30000}
  selector: {app.kubernetes.io/created-by: tofu-controller, app.kubernetes.io/name: tf-runner}
{{- with $root.source }}
---
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata:
  name: iac
  namespace: {{ $namespace }}
  annotations: {{ $keep }}
spec:
  {{- mergeOverwrite (dict "interval" "1m") . | toYaml | nindent 2 }}
{{- end }}
{{- range $name, $secret := $.Values.rootSecrets }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ quote $name }}
  namespace: {{ $namespace }}
  annotations: {{ $keep }}
type: {{ $secret.type | default "Opaque" | quote }}
data:
  {{- range $key, $value := $secret.stringData }}
  {{ quote $key }}: {{ b64enc $value | quote }}
  {{- end }}
{{- end }}
{{- end }}
