package grants

import (
	"maps"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

var podClaims = []string{Namespace, ServiceAccount, Pod}

// check refuses a grant that is mistyped, or that a stranger could satisfy.
func (p *Policy) check(g Grant) error {
	caller, isKnown := p.Callers[g.Caller]
	switch {
	case !isKnown:
		return fault.Usage("names the unknown caller "+text.Quoted(g.Caller), suggest(g.Caller, p.Callers, "callers"))
	case len(g.Targets) == 0:
		return fault.Usage("has no targets", suggest("", p.IsStatic, "targets"))
	}
	for _, target := range g.Targets {
		if _, isKnown := p.IsStatic[target]; !isKnown {
			return fault.Usage("names the unknown target "+text.Quoted(target), suggest(target, p.IsStatic, "targets"))
		}
	}
	for _, c := range g.conditions {
		if err := caller.checkValues(c.claim, c.patterns); err != nil {
			return err
		}
	}
	return caller.checkReach(g)
}

func suggest[T Caller | bool](word string, known map[string]T, what string) string {
	return text.Suggest(word, slices.Sorted(maps.Keys(known)), "the "+what+" are")
}

func (c Caller) checkValues(claim string, values []string) error {
	isMalformed := func(value string) bool {
		stem := strings.TrimSuffix(value, "*")
		return stem == "" || strings.Contains(stem, "*")
	}
	switch {
	case c.Kind == Kubernetes && !slices.Contains(podClaims, claim):
		return fault.Usage("matches "+text.Quoted(claim)+", which a pod does not have",
			text.Suggest(claim, podClaims, "the claims of a pod are"))
	case len(values) == 0 || slices.ContainsFunc(values, isMalformed):
		return fault.Usage("has an empty value or a misplaced * for "+text.Quoted(claim),
			"list the values that the claim may have; a * stands only after a prefix, at the end of a value")
	case claim == "event_name" && slices.ContainsFunc(values, isPrefix):
		return fault.Usage("matches a prefix of event_name, which could take in pull_request_target",
			"list each event by its whole name")
	}
	return nil
}

func (c Caller) checkReach(g Grant) error {
	isBareRef := func(ref string) bool { return !strings.HasPrefix(ref, "refs/") }
	switch {
	case c.Kind == Kubernetes && g.Match[Namespace] == nil:
		return fault.Usage("admits pods of every namespace", "match namespace, and service_account too")
	case c.Kind == Kubernetes:
	case c.proofIn(g) == unproven:
		return fault.Usage("admits everyone who can get a token from this caller's issuer",
			"match repository_id, project_id or sub, or list the claim that says whose the token is in the caller's "+
				"owner_claims; a prefix must include the owner's whole name, as in acme/*")
	case c.isActions() && g.Match["event_name"] == nil:
		return fault.Usage("does not match event_name, so a stranger's pull request could pass as the base branch",
			"list the events that may have these targets, as in `event_name: [push, schedule]`")
	case c.isForgejo() && slices.Contains(g.Match["event_name"], "workflow_call"):
		return fault.Usage("admits the event workflow_call, "+
			"which Forgejo also gives to a pull request's reusable workflow",
			"remove it, and ask for the token in a job of the calling workflow")
	case slices.ContainsFunc(g.Match["ref"], isBareRef) && g.Match["ref_type"] == nil && g.Match["ref_path"] == nil:
		return fault.Usage("matches a ref that both a branch and a tag could have",
			"on GitLab add `ref_type: branch`; elsewhere write the whole ref, as in refs/heads/main")
	}
	return nil
}

func (c Caller) isForgejo() bool {
	return strings.HasSuffix(strings.TrimSuffix(c.IssuerURL, "/"), "/api/actions")
}

// isActions recognises the issuers of Forgejo, GitHub Enterprise Server and GitHub.
func (c Caller) isActions() bool {
	return c.isForgejo() || strings.Contains(c.IssuerURL, "/_services/token") ||
		strings.HasPrefix(c.IssuerURL, "https://token.actions.")
}
