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

	rules []rule
	// index lists, in order, the rules that may admit a token with this value of this claim.
	index map[indexKey][]int
}

// An indexKey without a claim stands for the rules of a caller that match only prefixes.
type indexKey struct{ caller, claim, value string }

// A rule is a grant that has been checked.
type rule struct {
	Grant
	// restsOnName means that only a name, which can change hands, says whose token it admits.
	restsOnName bool
}

// Add puts a grant in force, or says what is wrong with it. The error's message
// lacks its subject, which is the grant.
func (p *Policy) Add(grant Grant) error {
	if err := p.check(grant); err != nil {
		return err
	}
	p.add(rule{grant, p.Callers[grant.Caller].proofIn(grant) == byName})
	return nil
}

// add files the rule under the claim that the fewest rules share so far, so that
// a request is compared with a few rules however many there are.
func (p *Policy) add(r rule) {
	best, fewest := []indexKey{{caller: r.Caller}}, -1
	for _, claim := range r.claims() {
		var keys []indexKey
		sharers := 0
		for _, value := range r.Match[claim] {
			keys = append(keys, indexKey{r.Caller, claim, value})
			sharers += len(p.index[keys[len(keys)-1]])
		}
		if !slices.ContainsFunc(r.Match[claim], isPrefix) && (fewest < 0 || sharers < fewest) {
			best, fewest = keys, sharers
		}
	}
	if p.index == nil {
		p.index = map[indexKey][]int{}
	}
	for _, key := range best {
		p.index[key] = append(p.index[key], len(p.rules))
	}
	p.rules = append(p.rules, r)
}

// Only returns a policy with those grants of p that pass keep.
func (p *Policy) Only(keep func(Grant) bool) *Policy {
	narrowed := &Policy{Callers: p.Callers, IsStatic: p.IsStatic}
	for _, r := range p.rules {
		if keep(r.Grant) {
			narrowed.add(r)
		}
	}
	return narrowed
}

// Grants lists the grants that are in force, in order. They must not be changed.
func (p *Policy) Grants() (grants []Grant) {
	for _, r := range p.rules {
		grants = append(grants, r.Grant)
	}
	return grants
}

// Pairs lists each target with each account as which some grant gives it, sorted by ID.
func (p *Policy) Pairs() []Pair {
	pairs := map[string]Pair{}
	for _, r := range p.rules {
		for _, target := range r.Targets {
			pair := p.pair(r, target)
			pairs[pair.ID()] = pair
		}
	}
	return sortedByKey(pairs)
}

func (p *Policy) pair(r rule, target string) Pair {
	if p.IsStatic[target] {
		return Pair{Target: target}
	}
	return Pair{target, r.Account}
}

func (g Grant) claims() []string { return slices.Sorted(maps.Keys(g.Match)) }

func sortedByKey[T Pair | Decision](byKey map[string]T) (sorted []T) {
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		sorted = append(sorted, byKey[key])
	}
	return sorted
}
