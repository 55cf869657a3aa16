package check

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/hub/grants"
)

// checkRelease checks the settings that the hub's chart would make of a HelmRelease's values.
func (s *Subject) checkRelease() {
	values := s.at("spec.values")
	settings := values.at("settings")
	if !settings.at("targets").exists() || !settings.at("hub").exists() && !values.at("roots").exists() {
		return // It is another chart's.
	}
	namespace := s.text("spec.targetNamespace")
	release := cmp.Or(s.text("spec.releaseName"), strings.TrimPrefix(namespace+"-"+s.text("metadata.name"), "-"))
	hub := settings.fillIn("hub", "{}")
	hub.fillIn("url", fmt.Sprintf("https://%s.%s.svc", release,
		cmp.Or(namespace, s.text("metadata.namespace"), standIn)))
	hub.fillIn("state", "{secret: state}")
	hub.fillIn("controller_namespace", values.text("controller.namespace"))
	hub.fillIn("callers", "{}").fillIn("cluster", "{kind: kubernetes}")
	if !hub.at("accounts").exists() && settings.at("issuer_url").exists() && settings.text("issuer_kind") != "generic" {
		hub.fillIn("keeper", "{}")
	}
	list := hub.fillIn("grants", "[]")
	for name, root := range values.at("roots").entries {
		if !root.exists() {
			continue
		}
		var targets []string
		for _, target := range root.list("targets") {
			targets = append(targets, target.Value)
		}
		grant := parse(fmt.Sprintf(
			"{name: %q, caller: cluster, match: {namespace: %q, service_account: %s, pod: %q}, targets: %q}",
			name, cmp.Or(root.text("namespace"), "tofu-"+name), runnerAccount, name+runnerSuffix,
			strings.Join(targets, " ")))
		if account := root.text("account"); account != "" {
			grant.fillIn("account", strconv.Quote(account))
		}
		list.Content = append(list.Content, grant.Node)
	}
	content, _ := yaml.Marshal(settings.Node) // If this fails, the empty settings are reported.
	s.checkSettings(values, "settings", string(content), s.at("spec.valuesFrom").exists())
}

// fillIn returns the value of a mapping's key, which it first sets to this YAML if it has none.
func (n node) fillIn(key, otherwise string) node {
	value := n.key(key)
	if value == absent {
		value = node{new(yaml.Node)}
		n.Content = append(n.Content, parse(key).Node, value.Node)
	}
	if !value.exists() {
		*value.Node = *parse(otherwise).Node
	}
	return value
}

func parse(content string) node {
	var document yaml.Node
	if yaml.Unmarshal([]byte(content), &document) != nil || document.Content == nil {
		return parse("null")
	}
	return node{document.Content[0]}
}

// checkTogether checks each hub's grants, and that each root that asks a hub would be served.
func (c *checker) checkTogether() {
	hubs := map[string]*config.Hub{}
	for _, s := range c.subjects {
		if s.Settings != nil && s.Settings.Hub != nil {
			s.checkGrants(s.Settings.Hub)
			if !s.Failed() && !isUnknown(s.Settings.Hub.URL) {
				hubs[s.Settings.Hub.URL] = s.Settings.Hub
			}
		}
	}
	for _, s := range c.subjects {
		if s.Node == nil || s.text("kind") != "Terraform" || len(hubs) == 0 || hubOf(s.Settings) == "" {
			continue
		}
		if hub := hubs[hubOf(s.Settings)]; hub != nil {
			s.checkServed(hub)
		} else {
			s.fail(s.node, "the root asks the hub at "+hubOf(s.Settings)+", and no hub in the input has that url",
				"set its issuer_url and its token's audience to "+strings.Join(slices.Sorted(maps.Keys(hubs)), " or "))
		}
	}
}

// idInSubject is how Forgejo and GitHub put the owner's ID in a sub. Only a token can tell whether it is one.
var idInSubject = regexp.MustCompile(`[-@]\d+/`)

func (s *Subject) checkGrants(hub *config.Hub) {
	for _, grant := range hub.Policy.Grants() {
		if grant.RestsOnName && !idInSubject.MatchString(fmt.Sprint(grant.Match["sub"])) {
			s.warn(absent, grant.Name+
				" matches only a name, which can change hands, so it admits no token that carries an ID",
				"add `repository_id: \"N\"` to its match (project_id on GitLab), "+
					"or list the claim in the caller's owner_claims")
		}
		if grant.Allows(grants.Namespace, hub.ControllerNamespace) &&
			hub.Policy.Callers[grant.Caller].Kind == grants.Kubernetes {
			s.report(!grant.Allows(grants.ServiceAccount, runnerAccount), absent,
				grant.Name+" admits pods of "+hub.ControllerNamespace+
					", where the code of any root can pass as any other",
				"give the caller a namespace of its own")
		}
	}
}

// checkServed asks the hub's grants about the root's runner pod.
func (s *Subject) checkServed(hub *config.Hub) {
	namespace, pod := s.text("metadata.namespace"), s.text("metadata.name")+runnerSuffix
	account := cmp.Or(s.text("spec.serviceAccountName"), runnerAccount)
	if namespace == "" || isUnknown(namespace+pod+account) {
		return
	}
	targets := s.Settings.Names()
	if targets == nil {
		targets = []string{""} // It takes whatever it is granted.
	}
	for _, target := range targets {
		d := grants.Decision{Refusal: "the hub has no caller of kind kubernetes"}
		for _, caller := range hub.Callers {
			if caller.Kind == grants.Kubernetes && !d.IsGranted() {
				d = hub.Policy.Decide(caller.Name, grants.PodClaims(namespace, account, pod), target)
			}
		}
		if !d.IsGranted() {
			s.report(isUnknown(d.Refusal), s.node,
				"the hub has no grant of "+cmp.Or(target, "any target")+" for this root: "+d.Refusal,
				"add an entry to the chart's roots, or a grant with `match: {namespace: "+namespace+
					", service_account: "+account+"}`")
		}
	}
}
