{{/* Every grant, as a JSON list: those in the settings, then one for each root. */}}
{{- define "tokenbroker.grants" -}}
{{- $grants := .Values.settings.hub.grants | default list }}
{{- range $name, $root := include "tokenbroker.roots" . | fromJson }}
  {{- /* A pull request's planner has the root's account too. Only the pod's name tells them apart. */}}
  {{- $match := dict "namespace" $root.namespace "service_account" "tf-runner" "pod" (printf "%s-tf-runner" $name) }}
  {{- $grants = append $grants (pick $root "account" "targets" | merge (dict "name" $name "caller" "cluster" "match" $match)) }}
{{- end }}
{{- toJson $grants }}
{{- end }}

{{/* The keeper's settings as JSON. A hub whose grants name accounts, and that is given no token for any, has one. */}}
{{- define "tokenbroker.keeper" -}}
{{- $keeper := .Values.settings.hub.keeper | default dict }}
{{- if not (or $keeper .Values.settings.hub.accounts) }}
  {{- range $grant := include "tokenbroker.grants" . | fromJsonArray }}
    {{- range $grant.targets }}
      {{- $target := get $.Values.settings.targets . | default dict }}
      {{- if and $grant.account (not $target.signed) (not $target.static_token_file) }}
        {{- $keeper = dict "account" "tokenbroker" }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- toJson $keeper }}
{{- end }}

{{/* Not empty if the hub needs a state, whatever its certificate. */}}
{{- define "tokenbroker.hasOwnSecrets" -}}
{{- if or .Values.settings.hub.state (include "tokenbroker.keeper" . | fromJson) }}true{{ end }}
{{- range .Values.settings.targets }}{{ if (. | default dict).signed }}true{{ end }}{{ end }}
{{- end }}

{{/* The name of the certificate's Secret. It is empty if the hub makes its own certificate. */}}
{{- define "tokenbroker.tlsSecret" -}}
{{- $canMakeOne := or .Values.roots (include "tokenbroker.hasOwnSecrets" .) }}
{{- if .Values.tls.secretName }}
  {{- .Values.tls.secretName }}
{{- else if or .Values.tls.certManager.issuerRef (not $canMakeOne) (lookup "v1" "Secret" .Release.Namespace "tokenbroker-tls") -}}
  tokenbroker-tls
{{- end }}
{{- end }}

{{/* The name of the state's Secret. It is empty if the hub has no state. */}}
{{- define "tokenbroker.stateSecret" -}}
{{- if or (include "tokenbroker.hasOwnSecrets" .) (not (include "tokenbroker.tlsSecret" .)) }}
  {{- (.Values.settings.hub.state | default dict).secret | default (printf "%s-state" .Release.Name) }}
{{- end }}
{{- end }}

{{/* The TCP ports that the hub may reach, as a JSON list. */}}
{{- define "tokenbroker.egressPorts" -}}
{{- $settings := .Values.settings }}
{{- $addresses := list $settings.issuer_url $settings.issuer_address }}
{{- range concat (values $settings.targets) (values ($settings.hub.callers | default dict)) | compact }}
  {{- $addresses = concat $addresses (list .url .issuer_url .https_proxy) }}
{{- end }}
{{- range .Values.env }}
  {{- if regexMatch "(?i)^https_proxy$|^TOKENBROKER_.*_(URL|ADDRESS|PROXY)$" .name }}
    {{- $addresses = append $addresses .value }}
  {{- end }}
{{- end }}
{{- $ports := list }}
{{- range .Values.networkPolicy.egressPorts }}{{ $ports = append $ports (toString (int .)) }}{{ end }}
{{- $named := list }}
{{- range compact $addresses }}
  {{- $named = append $named (include "tokenbroker.port" (toString .) | default (ternary "80" "" (hasPrefix "http://" (toString .)))) }}
{{- end }}
{{- concat $ports (compact $named | sortAlpha) | uniq | toJson }}
{{- end }}
