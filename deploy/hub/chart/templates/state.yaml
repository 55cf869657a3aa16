{{- /*
The hub creates the state's Secret itself. Helm does not know it, so no upgrade, rollback or uninstall can touch it.
RBAC limits `create` by name for an apply, which is how the hub makes it, and then refuses every other way.
*/}}
{{- with include "tokenbroker.stateSecret" . }}
{{- include "tokenbroker.role" (dict "name" . "namespace" $.Release.Namespace
  "account" $.Release.Name "accountNamespace" $.Release.Namespace
  "rules" (list (printf `{apiGroups: [""], resources: [secrets], resourceNames: [%q], verbs: [get, create, patch]}` .))) }}
{{- end }}
