{{- define "tokenbroker.selector" -}}
app.kubernetes.io/name: tokenbroker
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The hub's objects have the release's name. This ends with the labels, so that more can follow. */}}
{{- define "tokenbroker.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "tokenbroker.selector" . | nindent 2 }}
{{- end }}

{{/* Helm, and Argo CD, leave an object with these annotations in place when the chart no longer has it. */}}
{{- define "tokenbroker.keep" -}}
{"helm.sh/resource-policy": "keep", "argocd.argoproj.io/sync-options": "Prune=false,Delete=false"}
{{- end }}

{{- define "tokenbroker.url" -}}
{{ .Values.settings.hub.url | default (printf "https://%s.%s.svc" .Release.Name .Release.Namespace) | trimSuffix "/" }}
{{- end }}

{{- define "tokenbroker.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "tokenbroker.containerSecurity" -}}
{"readOnlyRootFilesystem": true, "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}
{{- end }}

{{/* The port that an address names, or nothing. */}}
{{- define "tokenbroker.port" -}}
{{ regexReplaceAll "^[A-Za-z0-9]+://|/.*" (trim .) "" | regexFind ":[0-9]+$" | trimPrefix ":" }}
{{- end }}

{{/* A Role and its binding. It takes name, namespace, rules, account, accountNamespace and annotations. */}}
{{- define "tokenbroker.role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ quote .name }}
  namespace: {{ quote .namespace }}
  annotations: {{ .annotations | default "{}" }}
rules:
  {{- range .rules }}
  - {{ . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ quote .name }}
  namespace: {{ quote .namespace }}
  annotations: {{ .annotations | default "{}" }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote .name }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote .account }}, namespace: {{ quote .accountNamespace }}}
{{- end }}

{{/* The namespace and name of the Helm release that owns an object, or nothing. */}}
{{- define "tokenbroker.releaseOf" -}}
{{- $annotations := .metadata.annotations | default dict }}
{{- with get $annotations "meta.helm.sh/release-name" }}{{ get $annotations "meta.helm.sh/release-namespace" }}/{{ . }}{{ end }}
{{- end }}

{{/* Go's soft limit. It is cut to three quarters of a memory limit in Mi that it would reach, as the hub would be killed first. */}}
{{- define "tokenbroker.goMemoryLimit" -}}
{{- $limit := dig "limits" "memory" "" (.Values.resources | default dict) | toString | trimSuffix "Mi" | atoi }}
{{- $soft := trimSuffix "MiB" .Values.goMemoryLimit | atoi }}
{{- if and $limit (ge $soft $limit) }}{{ div (mul $limit 3) 4 }}MiB{{ else }}{{ .Values.goMemoryLimit }}{{ end }}
{{- end }}
