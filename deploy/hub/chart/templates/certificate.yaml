{{- with .Values.tls.certManager.issuerRef -}}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "tokenbroker.metadata" $ | nindent 2 }}
spec:
  secretName: {{ include "tokenbroker.tlsSecret" $ | quote }}
  issuerRef: {{ toJson . }}
  {{- $host := (include "tokenbroker.url" $ | urlParse).hostname }}
  {{ ternary "ipAddresses" "dnsNames" (regexMatch "^[0-9.]+$|:" $host) }}:
    - {{ quote $host }}
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
{{- end }}
