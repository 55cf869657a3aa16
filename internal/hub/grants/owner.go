package grants

import (
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/jwt"
)

// An issuer that many customers share gives a token to anyone, and a stranger can
// choose most of its claims. So a grant must match a claim that says whose the
// token is. This file lists those claims, and every other claim proves nothing.

// A proof is how well a condition tells the owner's tokens from a stranger's.
type proof int

const (
	unproven proof = iota
	// byName holds until the name changes hands.
	byName
	// byID holds for good, or the operator has said to trust it.
	byID
)

// ownerClaims are those of Forgejo, GitHub and GitLab. GitLab's job_project_id is
// not one, since a fork's merge request has the parent's. Nor is its
// groups_direct, which follows a member into any project.
var ownerClaims = map[string]proof{
	"repository_id": byID, "repository_owner_id": byID, "enterprise_id": byID,
	"project_id": byID, "namespace_id": byID,
	"repository": byName, "repository_owner": byName, "enterprise": byName, "workflow_ref": byName,
	"project_path": byName, "namespace_path": byName,
}

// proofIn is the proof of the grant's best condition. A condition is as good as its worst value.
func (c Caller) proofIn(g Grant) (best proof) {
	for claim, values := range g.Match {
		worst := byID
		for _, value := range values {
			worst = min(worst, c.proofOf(claim, value))
		}
		best = max(best, worst)
	}
	return best
}

func (c Caller) proofOf(claim, value string) proof {
	switch {
	case c.Kind == Kubernetes:
		return byID
	case claim == "sub":
		return c.proofOfSubject(value)
	case isPrefix(value) && !strings.Contains(value, "/"):
		return unproven // acme* takes in acme-rival, and 42* takes in 421.
	case slices.Contains(c.OwnerClaims, claim):
		return byID
	}
	return ownerClaims[claim]
}

// proofOfSubject reads a sub. That of a CI job is claims and their values between
// colons. On GitHub each repository chooses which, so a stranger's can be environment:prod.
func (c Caller) proofOfSubject(value string) (best proof) {
	isOfJob := c.isActions() || strings.HasPrefix(value, "job_project_")
	for pair := range slices.Chunk(strings.Split(value, ":"), 2) {
		claim := pair[0]
		if claim == "repo" {
			claim = "repository"
		}
		if len(pair) == 2 && ownerClaims[claim] != unproven {
			isOfJob, best = true, max(best, c.proofOf(claim, pair[1]))
		}
	}
	isTrusted := slices.Contains(c.OwnerClaims, "sub")
	switch {
	case isOfJob && (best == unproven || !isTrusted):
		return best
	case isOfJob || !isPrefix(value):
		return byID
	}
	// Of any other prefix, the owner's whole name must follow a start that we know or that is trusted.
	// Such a prefix has three parts at least: the start, the name, and what follows it.
	for _, start := range []string{"system:serviceaccount:", "spiffe://"} {
		if rest, ok := strings.CutPrefix(value, start); ok {
			isTrusted, value = true, "start:"+rest
		}
	}
	parts := strings.FieldsFunc(value, func(r rune) bool { return r == ':' || r == '/' })
	if isTrusted && len(parts) > 2 {
		return byID
	}
	return unproven
}

// uncheckedID names the claim with the ID of the token's repository, if it has one and
// the grant matched none. The newer forms of sub put the owner's ID after the name.
func (g Grant) uncheckedID(claims jwt.Claims) []string {
	owner, id := "repo:"+claims.One("repository_owner"), claims.One("repository_owner_id")+"/"
	for _, value := range g.Match["sub"] {
		hasID := strings.HasPrefix(value, owner+"-"+id) || strings.HasPrefix(value, owner+"@"+id)
		if hasID && matches(value, claims.One("sub")) {
			return nil
		}
	}
	for _, claim := range []string{"repository_id", "project_id"} {
		if claims[claim] != nil {
			return []string{claim}
		}
	}
	return nil
}
