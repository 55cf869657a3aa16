{{- /* This file makes no object. It refuses the mistakes in `roots` that the schema cannot see. */}}
{{- $roots := include "tokenbroker.roots" . | fromJson }}
{{- $settings := .Values.settings }}
{{- $accounts := $settings.hub.accounts | default dict }}
{{- $keeper := include "tokenbroker.keeper" . | fromJson }}
{{- $keeperAccount := ternary ($keeper.account | default "tokenbroker") "" (not (empty $keeper)) }}
{{- $cluster := get ($settings.hub.callers | default dict) "cluster" | default dict }}
{{- if and $roots (ne (toString $cluster.kind) "kubernetes") }}
  {{- fail "settings.hub.callers.cluster must have the kind kubernetes, since the roots' grants name that caller" }}
{{- end }}

{{- /* `helm template` sees no cluster, so the checks on what exists pass there. */}}
{{- $resources := list }}
{{- if and $roots (.Capabilities.APIVersions.Has "infra.contrib.fluxcd.io/v1alpha2") }}
  {{- $resources = (lookup "infra.contrib.fluxcd.io/v1alpha2" "Terraform" "" "").items | default list }}
{{- end }}

{{- $release := printf "%s/%s" .Release.Namespace .Release.Name }}
{{- $owners := dict .Release.Namespace "the hub" "flux-system" "Flux" .Values.controller.namespace "the controller" }}
{{- range $name, $root := $roots }}
  {{- $place := printf "roots.%s" $name }}
  {{- if regexMatch "^(default$|kube-)" $root.namespace }}{{ $_ := set $owners $root.namespace "Kubernetes" }}{{ end }}
  {{- with get $owners $root.namespace }}
    {{- fail (printf "%s.namespace: %s belongs to %s. A root's code can read every Secret in its namespace, so give it one of its own" $place $root.namespace .) }}
  {{- end }}
  {{- $_ := set $owners $root.namespace $place }}

  {{- $isAllStatic := true }}
  {{- range $root.targets }}
    {{- if not (hasKey $settings.targets .) }}
      {{- fail (printf "%s.targets: settings.targets has no %q. It has %s" $place . (keys $settings.targets | sortAlpha | join ", ")) }}
    {{- end }}
    {{- $target := get $settings.targets . | default dict }}
    {{- $isAllStatic = and $isAllStatic $target.static_token_file }}
    {{- if or $target.signed $target.static_token_file }}
    {{- else if not (or $root.account $target.subject_token_file $settings.subject_token_file) }}
      {{- fail (printf "%s.account is missing. Name the Kanidm account as which the root uses %s" $place .) }}
    {{- else if and $root.account (not $keeper) (not (hasKey $accounts $root.account)) }}
      {{- fail (printf "%s.account: settings.hub.accounts has no %q. Add it there, or set settings.hub.keeper.account" $place $root.account) }}
    {{- end }}
  {{- end }}
  {{- if and $root.account $isAllStatic }}
    {{- fail (printf "%s.account has no effect, since each of its targets has a static token. Leave it out" $place) }}
  {{- end }}
  {{- if and $root.account (eq (toString $root.account) $keeperAccount) }}
    {{- fail (printf "%s.account: %s is the keeper, which manages every root's account. Give the root one of its own" $place $root.account) }}
  {{- end }}

  {{- if and $root.path (not $root.source) (not $root.spec.sourceRef) }}
    {{- fail (printf "source is missing. %s needs the repository with its code, as in source: {url: https://git.example.com/infra/iac.git}" $place) }}
  {{- end }}
  {{- if hasKey $root.spec "path" }}
    {{- fail (printf "%s.spec.path: write it as %s.path" $place $place) }}
  {{- end }}
  {{- if ne ($root.spec.serviceAccountName | default "tf-runner") "tf-runner" }}
    {{- fail (printf "%s.spec.serviceAccountName: the root's rights and its grant are for tf-runner. Leave it out" $place) }}
  {{- end }}
  {{- if $root.spec.destroyResourcesOnDeletion }}
    {{- fail (printf "%s.spec.destroyResourcesOnDeletion: an uninstall or a rollback would delete the root together with its grant. To destroy what it manages, set spec.destroy, and then remove the entry" $place) }}
  {{- end }}

  {{- $namespace := lookup "v1" "Namespace" "" $root.namespace }}
  {{- if and $namespace (ne (include "tokenbroker.releaseOf" $namespace) $release) }}
    {{- range $kind := list "Deployment" "StatefulSet" "DaemonSet" }}
      {{- with (lookup "apps/v1" $kind $root.namespace "").items }}
        {{- fail (printf "%s.namespace: %s holds the %s %s, whose Secrets the root's code could read. Give the root a namespace of its own" $place $root.namespace $kind (first .).metadata.name) }}
      {{- end }}
    {{- end }}
  {{- end }}

  {{- /* A state is found by the root's name and namespace, so a root that changes either starts with none. */}}
  {{- $exists := false }}
  {{- $former := dict }}
  {{- range $resources }}
    {{- $owner := include "tokenbroker.releaseOf" . }}
    {{- if and (eq .metadata.name $name) (eq .metadata.namespace $root.namespace) }}
      {{- $exists = true }}
    {{- else if and $root.path (eq (clean (.spec.path | default ".")) (clean $root.path)) (not .metadata.deletionTimestamp) }}
      {{- $couldMoveIn := or (dig "metadata" "labels" "tokenbroker/sidecar" "" .) (eq .metadata.namespace $.Values.controller.namespace) }}
      {{- $isMoved := and (eq .metadata.name $name) (or (eq $owner $release) (and (not $owner) $couldMoveIn)) }}
      {{- $isRenamed := and (eq $owner $release) (not (hasKey $roots .metadata.name)) }}
      {{- if or $isMoved $isRenamed }}{{ $former = .metadata }}{{ end }}
    {{- end }}
  {{- end }}
  {{- if and $former (not $exists) }}
    {{- if eq $former.name $name }}
      {{- fail (printf "%s would start with no state, since that is in %s. Name that as its namespace, or first run: deploy/move-root.sh %s %s %s" $place $former.namespace $name $former.namespace $root.namespace) }}
    {{- else if not $root.spec.backendConfig }}
      {{- fail (printf "%s would start with no state, since that belongs to %s/%s, which has the same path. Keep the old name, or first remove the old entry alone" $place $former.namespace $former.name) }}
    {{- end }}
  {{- end }}
{{- end }}
