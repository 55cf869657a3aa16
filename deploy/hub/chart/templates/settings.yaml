{{- $settings := deepCopy .Values.settings }}
{{- $_ := set $settings "metrics_addr" ":9090" }}
{{- $hub := mergeOverwrite $settings.hub (dict "url" (include "tokenbroker.url" .) "listen" ":8443") }}
{{- $_ = set $hub "grants" (include "tokenbroker.grants" . | fromJsonArray) }}
{{- if include "tokenbroker.tlsSecret" . }}
  {{- $_ = mergeOverwrite $hub (dict "tls_cert_file" "/tls/tls.crt" "tls_key_file" "/tls/tls.key") }}
{{- end }}
{{- with include "tokenbroker.stateSecret" . }}{{ $_ = set $hub "state" (dict "secret" .) }}{{ end }}
{{- with include "tokenbroker.keeper" . | fromJson }}{{ $_ = set $hub "keeper" . }}{{ end }}
{{- if ne .Values.controller.namespace "flux-system" }}
  {{- $_ = set $hub "controller_namespace" .Values.controller.namespace }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tokenbroker.metadata" . | nindent 2 }}
data:
  hub.yaml: |
    {{- toYaml $settings | nindent 4 }}
