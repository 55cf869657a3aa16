{{- /* The hub writes its CA into these ConfigMaps. They have no data here, so that an upgrade leaves that alone. */}}
{{- $namespaces := list }}
{{- range include "tokenbroker.roots" . | fromJson }}{{ $namespaces = append $namespaces .namespace }}{{ end }}
{{- if or $namespaces (not (include "tokenbroker.tlsSecret" .)) }}
{{- range append $namespaces .Release.Namespace }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: tokenbroker-hub-ca
  namespace: {{ quote . }}
{{- include "tokenbroker.role" (dict "name" "tokenbroker-hub-ca" "namespace" .
  "account" $.Release.Name "accountNamespace" $.Release.Namespace
  "rules" (list `{apiGroups: [""], resources: [configmaps], resourceNames: [tokenbroker-hub-ca], verbs: [patch]}`)) }}
{{- end }}
{{- end }}
