{{- $policy := .Values.service.externalTrafficPolicy }}
{{- range .Values.networkPolicy.callers }}
  {{- if and .ipBlock $.Values.networkPolicy.enabled }}{{ $policy = $policy | default "Local" }}{{ end }}
{{- end -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "tokenbroker.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  {{- if and $policy (ne .Values.service.type "ClusterIP") }}
  externalTrafficPolicy: {{ $policy }}
  {{- end }}
  ports:
    - {name: https, port: 443, targetPort: https}
    {{- $port := include "tokenbroker.port" (include "tokenbroker.url" .) | default 443 | int }}
    {{- if ne $port 443 }}
    - {name: url, port: {{ $port }}, targetPort: https}
    {{- end }}
  selector:
    {{- include "tokenbroker.selector" . | nindent 4 }}
