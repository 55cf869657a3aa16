{{/* The roots as JSON, by name, each with its namespace and source. An entry that is null is left out. */}}
{{- define "tokenbroker.roots" -}}
{{- $roots := dict }}
{{- range $name, $entry := .Values.roots }}
  {{- if $entry }}
    {{- $root := deepCopy $entry }}
    {{- $_ := set $root "namespace" ($root.namespace | default (printf "tofu-%s" $name)) }}
    {{- $_ = set $root "source" ($root.source | default $.Values.source | default dict) }}
    {{- $_ = set $root "spec" ($root.spec | default dict) }}
    {{- $_ = set $roots $name $root }}
  {{- end }}
{{- end }}
{{- toJson $roots }}
{{- end }}

{{/* What every root's pod gets, as in ../component. A test holds the two equal. */}}
{{- define "tokenbroker.runnerPod" -}}
env:
  - {name: PATH, value: "/run/tokenbroker/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
  - {name: KUBE_CONFIG_PATH, value: /run/tokenbroker/kubeconfig}
volumeMounts:
  - {name: tokenbroker, mountPath: /run/tokenbroker, readOnly: true}
volumes:
  - name: tokenbroker
    emptyDir: {medium: Memory, sizeLimit: 32Mi}
  - name: tokenbroker-secret
    projected:
      defaultMode: 0444
      sources:
        - serviceAccountToken: {path: token, audience: {{ include "tokenbroker.url" . | quote }}, expirationSeconds: 600}
        - configMap: {name: tokenbroker-hub-ca, optional: true}
initContainers:
  - name: tokenbroker
    image: {{ include "tokenbroker.image" . | quote }}
    {{- if ne .Values.image.pullPolicy "IfNotPresent" }}
    imagePullPolicy: {{ .Values.image.pullPolicy }}
    {{- end }}
    args: [serve, --stay-up]
    restartPolicy: Always
    env:
      - {name: GOMEMLIMIT, value: 60MiB}
      - {name: TOKENBROKER_DIR, value: /run/tokenbroker}
      - {name: TOKENBROKER_INSTALL, value: "true"}
      - {name: TOKENBROKER_SUBJECT_TOKEN_FILE, value: /var/run/secrets/tokenbroker/token}
      - {name: TOKENBROKER_ISSUER_KIND, value: hub}
      - {name: TOKENBROKER_ISSUER_URL, value: {{ include "tokenbroker.url" . | quote }}}
      - {name: TOKENBROKER_ISSUER_CA_FILE, value: /var/run/secrets/tokenbroker/ca.crt}
    volumeMounts:
      - {name: tokenbroker, mountPath: /run/tokenbroker}
      - {name: tokenbroker-secret, mountPath: /var/run/secrets/tokenbroker, readOnly: true}
    lifecycle:
      postStart:
        exec: {command: [/tokenbroker, ready, --wait, 1m]}
    terminationMessagePolicy: FallbackToLogsOnError
    resources:
      requests: {cpu: 10m, memory: 32Mi}
      limits: {memory: 96Mi}
    securityContext:
      runAsNonRoot: true
      readOnlyRootFilesystem: true
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
      seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/*
Changes the map .base so that it also holds .more, and prints nothing. The lists that the pod and its
sidecar have in common with a user's are merged by name, since to replace one would remove the sidecar.
*/}}
{{- define "tokenbroker.mergeByName" -}}
{{- $base := .base }}
{{- range $key, $value := .more }}
  {{- $old := get $base $key }}
  {{- if and $old (has $key (list "env" "volumes" "volumeMounts" "initContainers")) }}
    {{- $items := $old }}
    {{- range $item := $value }}
      {{- $twin := dict }}
      {{- range $old }}
        {{- if and (eq .name $item.name) (eq (toString .mountPath) (toString $item.mountPath)) }}{{ $twin = . }}{{ end }}
      {{- end }}
      {{- if $twin }}
        {{- include "tokenbroker.mergeByName" (dict "base" $twin "more" $item) }}
      {{- else }}
        {{- $items = append $items $item }}
      {{- end }}
    {{- end }}
    {{- $_ := set $base $key $items }}
  {{- else if and (kindIs "map" $old) (kindIs "map" $value) }}
    {{- include "tokenbroker.mergeByName" (dict "base" $old "more" $value) }}
  {{- else if not (kindIs "invalid" $value) }}
    {{- $_ := set $base $key $value }}
  {{- end }}
{{- end }}
{{- end }}
