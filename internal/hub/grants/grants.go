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
	// index lists, in order, the grants that may admit a token with this value of this claim.
	index map[indexKey][]int
}

// An indexKey without a claim stands for the grants of a caller that match only prefixes.
type indexKey struct{ caller, claim, value string }

// Add puts a grant in force, or says what is wrong with it. The error's message
// lacks its subject, which is the grant.
func (p *Policy) Add(grant Grant) error {
	if err := p.check(grant); err != nil {
		return err
	}
	grant.RestsOnName = p.Callers[grant.Caller].proofIn(grant) == byName
	p.add(grant)
	return nil
}

// add files the grant under the claim that the fewest grants share so far, so that
// a request is compared with a few grants however many there are.
func (p *Policy) add(g Grant) {
	best, fewest := []indexKey{{caller: g.Caller}}, -1
	for _, claim := range g.claims() {
		var keys []indexKey
		sharers := 0
		for _, value := range g.Match[claim] {
			keys = append(keys, indexKey{g.Caller, claim, value})
			sharers += len(p.index[keys[len(keys)-1]])
		}
		if !slices.ContainsFunc(g.Match[claim], isPrefix) && (fewest < 0 || sharers < fewest) {
			best, fewest = keys, sharers
		}
	}
	if p.index == nil {
		p.index = map[indexKey][]int{}
	}
	for _, key := range best {
		p.index[key] = append(p.index[key], len(p.grants))
	}
	p.grants = append(p.grants, g)
}

// Only returns a policy with those grants of p that pass keep.
func (p *Policy) Only(keep func(Grant) bool) *Policy {
	narrowed := &Policy{Callers: p.Callers, IsStatic: p.IsStatic}
	for _, g := range p.grants {
		if keep(g) {
			narrowed.add(g)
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

func (g Grant) claims() []string { return slices.Sorted(maps.Keys(g.Match)) }
