{{- define "tokenbroker.selector" -}}
app.kubernetes.io/name: tokenbroker
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Every namespaced object has the release's name. This ends with the labels, so that more can follow. */}}
{{- define "tokenbroker.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "tokenbroker.selector" . | nindent 2 }}
{{- end }}

{{- define "tokenbroker.url" -}}
{{ .Values.settings.hub.url | default (printf "https://%s.%s.svc" .Release.Name .Release.Namespace) | trimSuffix "/" }}
{{- end }}
