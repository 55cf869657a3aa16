{{- range $name, $root := include "tokenbroker.roots" . | fromJson }}
{{- if $root.path }}
{{- $pod := include "tokenbroker.runnerPod" $ | fromYaml }}
{{- /* The sidecar's socket and files are open to their owner alone, so it runs as the runner's user. */}}
{{- with dig "runnerPodTemplate" "spec" "securityContext" "runAsUser" 0 $root.spec }}
  {{- $_ := set (first $pod.initContainers).securityContext "runAsUser" . }}
{{- end }}
{{- $spec := dict "interval" "10m" "retryInterval" "1m" "path" $root.path "runnerPodTemplate" (dict "spec" $pod)
  "sourceRef" (dict "kind" "GitRepository" "name" "iac") }}
{{- include "tokenbroker.mergeByName" (dict "base" $spec "more" $root.spec) }}
---
apiVersion: infra.contrib.fluxcd.io/v1alpha2
kind: Terraform
metadata:
  name: {{ quote $name }}
  namespace: {{ quote $root.namespace }}
  labels: {tokenbroker/sidecar: "true"}
  {{- if $spec.suspend }}
  {{- /* The controller never finishes the deletion of a suspended resource. */}}
  annotations: {{ include "tokenbroker.keep" $ }}
  {{- end }}
spec:
  {{- toYaml $spec | nindent 2 }}
{{- end }}
{{- end }}
