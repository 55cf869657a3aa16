// Package grants decides which of the hub's targets a caller may have. It is
// pure: the claims come in verified, and what no grant allows is denied.
package grants

import (
	"fmt"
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
}

// A Grant gives targets to those tokens of one caller for which all of Match holds.
type Grant struct {
	// Name stands for the grant in the audit log.
	Name   string
	Caller string
	// Match lists the allowed values of each claim. A final * makes a value a prefix.
	Match   map[string][]string
	Targets []string
}

// A Policy is a list of grants that passed Compile. It is safe for concurrent use.
type Policy struct{ grants []compiled }

type compiled struct {
	name, caller string
	conditions   []condition
	targets      []string
}

type condition struct {
	claim    string
	patterns []pattern
}

type pattern struct {
	text     string
	isPrefix bool
}

// A Problem is why one grant was refused.
type Problem struct {
	// Grant is an index into the list that Compile was given.
	Grant         int
	Message, Hint string
}

// Compile returns either a Policy or the problem of each grant that has one.
func Compile(grants []Grant, callers map[string]Caller, targets []string) (*Policy, []Problem) {
	var policy Policy
	var problems []Problem
	for i, grant := range grants {
		g := compile(grant)
		if problem := g.check(callers, targets); problem != nil {
			problem.Grant = i
			problems = append(problems, *problem)
		}
		policy.grants = append(policy.grants, g)
	}
	if problems != nil {
		return nil, problems
	}
	return &policy, nil
}

func compile(grant Grant) compiled {
	g := compiled{name: grant.Name, caller: grant.Caller, targets: slices.Clone(grant.Targets)}
	for _, claim := range slices.Sorted(maps.Keys(grant.Match)) {
		c := condition{claim: claim}
		for _, value := range grant.Match[claim] {
			text, isPrefix := strings.CutSuffix(value, "*")
			c.patterns = append(c.patterns, pattern{text, isPrefix})
		}
		g.conditions = append(g.conditions, c)
	}
	return g
}

// Allows returns the name of the first grant that gives the target to these claims.
func (p *Policy) Allows(caller string, claims Claims, target string) (grant string, ok bool) {
	for _, g := range p.grants {
		if g.admits(caller, claims) && slices.Contains(g.targets, target) {
			return g.name, true
		}
	}
	return "", false
}

// Targets lists all that these claims may have, sorted.
func (p *Policy) Targets(caller string, claims Claims) []string {
	var targets []string
	for _, g := range p.grants {
		if g.admits(caller, claims) {
			targets = append(targets, g.targets...)
		}
	}
	slices.Sort(targets)
	return slices.Compact(targets)
}

// A Verdict is what one grant makes of a set of claims.
type Verdict struct {
	Grant   string
	Targets []string
	// Unmet has a sentence for each condition that fails. Without any, the grant applies.
	Unmet []string
}

// Explain gives the verdict of each grant of the caller, in order. It reveals
// the grants, so it is for the operator and never for the caller.
func (p *Policy) Explain(caller string, claims Claims) []Verdict {
	var verdicts []Verdict
	for _, g := range p.grants {
		if g.caller != caller {
			continue
		}
		verdict := Verdict{Grant: g.name, Targets: slices.Clone(g.targets)}
		for _, c := range g.conditions {
			if !c.holds(claims) {
				verdict.Unmet = append(verdict.Unmet, c.explain(claims))
			}
		}
		verdicts = append(verdicts, verdict)
	}
	return verdicts
}

func (g compiled) admits(caller string, claims Claims) bool {
	return g.caller == caller && !slices.ContainsFunc(g.conditions, func(c condition) bool { return !c.holds(claims) })
}

func (c condition) holds(claims Claims) bool {
	return slices.ContainsFunc(c.patterns, func(p pattern) bool { return slices.ContainsFunc(claims[c.claim], p.matches) })
}

func (c condition) explain(claims Claims) string {
	wanted := make([]string, len(c.patterns))
	for i, p := range c.patterns {
		wanted[i] = p.String()
	}
	got := "missing"
	if values := claims[c.claim]; len(values) > 0 {
		got = quoteAll(values, " and ")
	}
	return fmt.Sprintf("%s is %.200s, not %.200s", c.claim, got, quoteAll(wanted, " or "))
}

func quoteAll(values []string, separator string) string {
	quoted := make([]string, len(values))
	for i, value := range values {
		quoted[i] = fmt.Sprintf("%q", value)
	}
	return strings.Join(quoted, separator)
}

func (p pattern) matches(value string) bool {
	return value == p.text || p.isPrefix && strings.HasPrefix(value, p.text)
}

func (p pattern) String() string {
	if p.isPrefix {
		return p.text + "*"
	}
	return p.text
}
