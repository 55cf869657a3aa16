package check

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/config"
)

// checkRelease checks the settings that the hub's chart would make of a HelmRelease's values.
// Each part of the values is merged in with <<, under the keys that the chart works out.
func (s *Subject) checkRelease() {
	values := s.At("spec.values")
	settings, hub := values.At("settings"), values.At("settings.hub")
	if !settings.At("targets").Exists() || !hub.Exists() && !values.At("roots").Exists() {
		return // It is another chart's.
	}
	namespace := s.TextAt("spec.targetNamespace")
	release := cmp.Or(s.TextAt("spec.releaseName"), strings.TrimPrefix(namespace+"-"+s.TextAt("metadata.name"), "-"))
	service := "https://" + release + "." + cmp.Or(namespace, s.TextAt("metadata.namespace"), standIn) + ".svc"
	keeper := hub.At("keeper").String()
	hasKanidm := settings.At("issuer_url").Exists() && settings.TextAt("issuer_kind") != "generic"
	if keeper == "null" && hub.ListAt("accounts") == nil && hasKanidm {
		keeper = "{}"
	}
	var grants []string
	for _, grant := range hub.ListAt("grants") {
		grants = append(grants, grant.String())
	}
	for _, root := range values.ListAt("roots") {
		if root.Exists() {
			grants = append(grants, grantOf(root))
		}
	}
	content := fmt.Sprintf("{<<: %s, hub: {<<: [%s, {controller_namespace: %s, state: {secret: a}}], url: %q, "+
		"keeper: %s, callers: {<<: [%s, {cluster: {kind: kubernetes}}]}, grants: [%s]}}",
		settings, hub, values.At("controller.namespace"), cmp.Or(hub.TextAt("url"), service),
		keeper, hub.At("callers"), strings.Join(grants, ", "))
	s.checkSettings(values, "settings", content, s.At("spec.valuesFrom").Exists())
}

// grantOf is the grant that the chart gives an entry of its roots.
func grantOf(root node) string {
	account := ""
	if root.TextAt("account") != "" {
		account = ", account: " + root.At("account").String()
	}
	return fmt.Sprintf(
		"{name: %q, caller: cluster, match: {namespace: %q, service_account: %s, pod: %q}, targets: %s%s}",
		root.Key, cmp.Or(root.TextAt("namespace"), "tofu-"+root.Key), config.Runner, root.Key+runnerSuffix,
		root.At("targets"), account)
}
