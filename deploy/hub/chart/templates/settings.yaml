{{- $hub := dict "url" (include "tokenbroker.url" .) "listen" ":8443" "tls_cert_file" "/tls/tls.crt" "tls_key_file" "/tls/tls.key" -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tokenbroker.metadata" . | nindent 2 }}
data:
  hub.yaml: |
    {{- mergeOverwrite (deepCopy .Values.settings) (dict "metrics_addr" ":9090" "hub" $hub) | toYaml | nindent 4 }}
