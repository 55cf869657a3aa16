// Package grants decides which of the hub's targets a caller may have, and as
// which account. It is pure: the claims come in verified, and what no grant
// allows is denied.
package grants

import (
	"maps"
	"slices"
	"strings"
)

// A Kind is the way in which a caller proves who it is.
type Kind string

// The kinds of caller.
const (
	Kubernetes Kind = "kubernetes"
	OIDC       Kind = "oidc"
)

// A Caller is a platform whose tokens the hub accepts.
type Caller struct {
	Kind Kind
	// IssuerURL is empty for Kubernetes.
	IssuerURL string
	// OwnerClaims are trusted to say whose a token is, besides those that we know.
	OwnerClaims []string
}

// A Grant gives targets to those tokens of one caller for which all of Match holds.
type Grant struct {
	// Name stands for the grant in the audit log.
	Name   string
	Caller string
	// Match lists the allowed values of each claim. A final * makes a value a prefix.
	Match map[string][]string
	// Account is empty if the grant uses each target's own token.
	Account string
	Targets []string
	// RestsOnName is set by Add if only a name, which can change hands, says whose token the grant admits.
	RestsOnName bool

	// conditions are Match in the order of its claims. Each request reads those
	// of every grant, which takes several times as long from maps.
	conditions []condition
}

type condition struct {
	claim    string
	patterns []string
}

// A Pair is one target, used as one account. The hub keeps one token for each.
type Pair struct {
	Target string
	// Account is empty for the target's own token.
	Account string
}

// ID is the target's name, followed by a slash and the account if there is one.
func (p Pair) ID() string { return strings.TrimSuffix(p.Target+"/"+p.Account, "/") }

// A Policy holds the grants that passed Add. Once they are all added, it is safe
// for concurrent use.
type Policy struct {
	// Callers are the platforms that a grant may name.
	Callers map[string]Caller
	// IsStatic has every target. A static one has a single token, whatever account a grant names.
	IsStatic map[string]bool

	grants []Grant
}

// Add puts a grant in force, or says what is wrong with it. The error's message
// lacks its subject, which is the grant.
func (p *Policy) Add(grant Grant) error {
	for _, claim := range slices.Sorted(maps.Keys(grant.Match)) {
		grant.conditions = append(grant.conditions, condition{claim, grant.Match[claim]})
	}
	if err := p.check(grant); err != nil {
		return err
	}
	grant.RestsOnName = p.Callers[grant.Caller].proofIn(grant) == byName
	p.grants = append(p.grants, grant)
	return nil
}

// Only returns a policy with those grants of p that pass keep.
func (p *Policy) Only(keep func(Grant) bool) *Policy {
	narrowed := &Policy{Callers: p.Callers, IsStatic: p.IsStatic}
	for _, g := range p.grants {
		if keep(g) {
			narrowed.grants = append(narrowed.grants, g)
		}
	}
	return narrowed
}

// Grants lists the grants that are in force, in order. They must not be changed.
func (p *Policy) Grants() []Grant { return p.grants }

// Pairs has each target with each account as which some grant gives it.
func (p *Policy) Pairs() map[Pair]bool {
	pairs := map[Pair]bool{}
	for _, g := range p.grants {
		for _, target := range g.Targets {
			pairs[p.pair(g, target)] = true
		}
	}
	return pairs
}

func (p *Policy) pair(g Grant, target string) Pair {
	if p.IsStatic[target] {
		return Pair{Target: target}
	}
	return Pair{target, g.Account}
}
