{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tokenbroker.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "tokenbroker.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: {{ toJson .Values.networkPolicy.callers }}
      ports:
        - {port: 8443, protocol: TCP}
    - from: {{ toJson .Values.networkPolicy.scrapers }}
      ports:
        - {port: 9090, protocol: TCP}
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
        {{- range include "tokenbroker.egressPorts" . | fromJsonArray }}
        - {port: {{ int . }}, protocol: TCP}
        {{- end }}
{{- end }}
