package grants

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/text"
)

// commonClaims say nothing of whose a token is: either every token of an issuer
// has the same value, or any stranger can get that value in a repository of
// their own. A user can be led to start a job there, so actor is one of them.
var commonClaims = strings.Fields(`
	iss aud exp iat nbf jti azp typ ver nonce auth_time acr amr scope email_verified
	ref ref_type ref_path ref_protected sha head_ref base_ref event_name environment
	workflow workflow_sha job_workflow_ref job_workflow_sha run_id run_number run_attempt check_run_id
	actor actor_id repository_visibility runner_environment issuer_scope
	pipeline_id pipeline_source job_id job_source runner_id project_visibility ci_config_ref_uri ci_config_sha
	user_id user_login user_email user_access_level environment_protected environment_action deployment_tier`)

// ownerClaims start with a name that anyone can register, so a prefix of one
// must take in the whole name, up to its slash.
var ownerClaims = strings.Fields(`repository repository_owner enterprise workflow_ref
	project_path namespace_path job_project_path job_namespace_path groups_direct`)

// actionsOwnerClaims are all that say whose a token of Actions is. Its other claims
// are open-ended, since any organization can add its own, such as repo_property_tier.
var actionsOwnerClaims = strings.Fields(`repository repository_id repository_owner repository_owner_id enterprise enterprise_id workflow_ref`)

// subjectStems start the sub of every token of Actions, GitLab and Kubernetes.
// Each maps to the character that ends the owner's name after it.
var subjectStems = map[string]string{"repo:": "/", "project_path:": "/", "system:serviceaccount:": ":"}

var podClaims = []string{Namespace, ServiceAccount, Pod}

func refuse(message, hint string) *Problem { return &Problem{Message: message, Hint: hint} }

func (g compiled) check(callers map[string]Caller, targets []string) *Problem {
	caller, known := callers[g.caller]
	switch {
	case g.caller == "":
		return refuse("has no caller", suggest("", slices.Sorted(maps.Keys(callers)), "callers"))
	case !known:
		return refuse("names the unknown caller "+text.Quoted(g.caller), suggest(g.caller, slices.Sorted(maps.Keys(callers)), "callers"))
	case len(g.targets) == 0:
		return refuse("has no targets", suggest("", targets, "targets"))
	}
	for _, target := range g.targets {
		if !slices.Contains(targets, target) {
			return refuse("names the unknown target "+text.Quoted(target), suggest(target, targets, "targets"))
		}
	}
	for _, c := range g.conditions {
		if problem := c.check(caller.Kind); problem != nil {
			return problem
		}
	}
	return g.checkReach(caller)
}

func suggest(word string, known []string, what string) string {
	if closest := text.Closest(word, known); closest != "" {
		return fmt.Sprintf("did you mean %q?", closest)
	}
	return fmt.Sprintf("the %s are: %.500s", what, strings.Join(known, ", "))
}

func (c condition) check(kind Kind) *Problem {
	claim := text.Quoted(c.claim)
	switch {
	case kind == Kubernetes && !slices.Contains(podClaims, c.claim):
		return refuse("matches "+claim+", which a pod does not have", suggest(c.claim, podClaims, "claims of a pod"))
	case len(c.patterns) == 0 || slices.Contains(c.patterns, pattern{}):
		return refuse("has an empty value for "+claim, "give the value that the claim must have")
	case slices.Contains(c.patterns, pattern{isPrefix: true}):
		return refuse("admits every value of "+claim, "list the values, or put a prefix before the *")
	case slices.ContainsFunc(c.patterns, func(p pattern) bool { return strings.Contains(p.text, "*") }):
		return refuse("has a * inside a value of "+claim, "only a final * has a meaning: it makes the value a prefix")
	case c.claim == "event_name" && slices.ContainsFunc(c.patterns, func(p pattern) bool { return p.isPrefix }):
		return refuse("matches a prefix of event_name, which could take in pull_request_target", "list each event by its whole name")
	}
	return nil
}

// checkReach refuses a grant that a stranger could satisfy.
func (g compiled) checkReach(caller Caller) *Problem {
	identifies := condition.identifies
	if isActions(caller.IssuerURL) {
		identifies = condition.identifiesJob
	}
	switch {
	case caller.Kind == Kubernetes && !g.names(Namespace):
		return refuse("admits pods of every namespace", "match namespace, and service_account too")
	case caller.Kind == OIDC && !slices.ContainsFunc(g.conditions, identifies):
		return refuse("admits everyone who can get a token from this caller's issuer",
			"match a claim that says whose the token is, such as repository_id, project_id or sub; a prefix must include the owner's whole name, as in acme/*")
	case caller.Kind == OIDC && isActions(caller.IssuerURL) && !g.names("event_name"):
		return refuse("does not match event_name, so a stranger's pull request could pass as the base branch",
			"list the events that may have these targets, as in `event_name: [push, schedule]`")
	}
	return nil
}

func (g compiled) names(claim string) bool {
	return slices.ContainsFunc(g.conditions, func(c condition) bool { return c.claim == claim })
}

// identifies reports whether every value that the condition allows names an owner.
func (c condition) identifies() bool {
	return !slices.Contains(commonClaims, c.claim) &&
		!slices.ContainsFunc(c.patterns, func(p pattern) bool { return p.isPrefix && isOpenPrefix(c.claim, p.text) })
}

// identifiesJob is identifies for an issuer of Actions.
func (c condition) identifiesJob() bool {
	if c.claim == "sub" {
		return !slices.ContainsFunc(c.patterns, func(p pattern) bool { return !p.holdsOwner() })
	}
	return slices.Contains(actionsOwnerClaims, c.claim) && c.identifies()
}

// holdsOwner reads the sub of a job, which is claims and their values between colons.
// Each repository chooses which claims, so a stranger's sub can be environment:prod.
func (p pattern) holdsOwner() bool {
	for parts := strings.Split(p.text, ":"); len(parts) >= 2; parts = parts[2:] {
		claim := parts[0]
		if claim == "repo" {
			claim = "repository"
		}
		if isCut := p.isPrefix && len(parts) == 2; slices.Contains(actionsOwnerClaims, claim) && (!isCut || !isOpenPrefix(claim, parts[1])) {
			return true
		}
	}
	return false
}

func isOpenPrefix(claim, prefix string) bool {
	switch {
	case strings.HasSuffix(claim, "_id"):
		return true
	case slices.Contains(ownerClaims, claim):
		return !strings.Contains(prefix, "/")
	case claim != "sub":
		return false
	case strings.Index(prefix, ":") == len(strings.TrimRight(prefix, "/"))-1: // A label alone, such as "repository_owner:" or "spiffe://".
		return true
	}
	for stem, end := range subjectStems {
		if owner, ok := strings.CutPrefix(prefix, stem); ok && !strings.Contains(owner, end) || strings.HasPrefix(stem, prefix) {
			return true
		}
	}
	return false
}

// isActions recognises the issuers of Forgejo, GitHub and GitHub Enterprise Server.
func isActions(issuerURL string) bool {
	issuerURL = strings.TrimSuffix(issuerURL, "/")
	return strings.HasSuffix(issuerURL, "/api/actions") || strings.HasSuffix(issuerURL, "/_services/token") ||
		strings.HasPrefix(issuerURL, "https://token.actions.")
}
