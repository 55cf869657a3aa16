{{- with .Values.tls.certManager.issuerRef -}}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "tokenbroker.metadata" $ | nindent 2 }}
spec:
  secretName: {{ $.Values.tls.secretName | quote }}
  issuerRef: {{ toJson . }}
  dnsNames:
    - {{ (include "tokenbroker.url" $ | urlParse).hostname | quote }}
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
{{- end }}
