apiVersion: v1
kind: Service
metadata:
  {{- include "tokenbroker.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  ports:
    - {name: https, port: 443, targetPort: https}
  selector:
    {{- include "tokenbroker.selector" . | nindent 4 }}
