package check

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/hub/grants"
)

// Hub is nil unless the subject has the settings of a hub.
func (s *Subject) Hub() *config.Hub {
	if s.Settings == nil {
		return nil
	}
	return s.Settings.Hub
}

// checkTogether checks each hub's grants, and that each root that asks a hub would be served.
func (c *checker) checkTogether() {
	hubs := map[string]*config.Hub{}
	for _, s := range c.subjects {
		if hub := s.Hub(); hub != nil {
			s.checkGrants(hub)
			if !s.Failed() && !isUnknown(hub.URL) {
				hubs[hub.URL] = hub
			}
		}
	}
	for _, s := range c.subjects {
		url := hubOf(s.Settings)
		if s.TextAt("kind") != "Terraform" || len(hubs) == 0 || url == "" {
			continue
		}
		if hub := hubs[url]; hub != nil {
			s.checkServed(hub)
		} else {
			s.fail(s.node, "the root asks the hub at "+url+", and no hub in the input has that url",
				"set its issuer_url and its token's audience to "+strings.Join(slices.Sorted(maps.Keys(hubs)), " or "))
		}
	}
}

// idInSubject is how Forgejo and GitHub put the owner's ID in a sub. Only a token can tell whether it is one.
var idInSubject = regexp.MustCompile(`[-@]\d+/`)

func (s *Subject) checkGrants(hub *config.Hub) {
	for _, grant := range hub.Policy.Grants() {
		if grant.RestsOnName && !idInSubject.MatchString(fmt.Sprint(grant.Match["sub"])) {
			s.warn(node{}, grant.Name+
				" matches only a name, which can change hands, so it admits no token that carries an ID",
				"add `repository_id: \"N\"` to its match (project_id on GitLab), or list the claim in owner_claims")
		}
		if grant.Allows(grants.Namespace, hub.ControllerNamespace) &&
			hub.Policy.Callers[grant.Caller].Kind == grants.Kubernetes {
			s.report(!grant.Allows(grants.ServiceAccount, config.Runner), node{},
				grant.Name+" admits pods of "+hub.ControllerNamespace+
					", where the code of any root can pass as any other",
				"give the caller a namespace of its own")
		}
	}
}

// checkServed asks the hub's grants about the root's runner pod.
func (s *Subject) checkServed(hub *config.Hub) {
	namespace, pod := s.TextAt("metadata.namespace"), s.TextAt("metadata.name")+runnerSuffix
	account := cmp.Or(s.TextAt("spec.serviceAccountName"), config.Runner)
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
