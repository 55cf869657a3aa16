package grants

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/jwt"
)

// A Decision is the answer to one caller's request for one target.
type Decision struct {
	Pair
	// Grant names the first grant that gives the target. It is empty in a refusal.
	Grant string
	// Refusal says why not, and Unmet names the claims that the nearest grant missed.
	// Both reveal the grants, so they are for the log and never for the caller.
	Refusal string
	Unmet   []string
}

// IsGranted reports whether the caller may have the target.
func (d Decision) IsGranted() bool { return d.Grant != "" }

// Decide says whether these claims may have the target, and as which account.
// With an empty target, it says why they have no target at all.
func (p *Policy) Decide(caller string, claims jwt.Claims, target string) Decision {
	admitting := p.admitting(caller, claims)
	if target == "" && len(admitting) > 0 {
		target = admitting[0].Targets[0] // Only a conflict can have left them with nothing.
	}
	if d := p.decide(admitting, target); d.IsGranted() || d.Refusal != "" {
		return d
	}
	d := Decision{Pair: Pair{Target: target}, Refusal: "no grant of this caller has the target"}
	var nearest Grant
	for _, g := range p.grants {
		if g.Caller != caller || target != "" && !slices.Contains(g.Targets, target) {
			continue
		}
		if unmet := g.unmet(claims); d.Unmet == nil || len(unmet) < len(d.Unmet) {
			nearest, d.Unmet = g, unmet
		}
		if len(d.Unmet) == 1 {
			break // None can be nearer.
		}
	}
	if slices.Sort(d.Unmet); d.Unmet != nil {
		d.Refusal = nearest.explain(claims)
	}
	return d
}

// decide returns the zero Decision if none of the grants has the target.
func (p *Policy) decide(admitting []Grant, target string) (d Decision) {
	for _, g := range admitting {
		switch pair := p.pair(g, target); {
		case !slices.Contains(g.Targets, target):
		case !d.IsGranted():
			d = Decision{Pair: pair, Grant: g.Name}
		case pair != d.Pair:
			const own = "its own token's account"
			return Decision{Pair: Pair{Target: target}, Refusal: fmt.Sprintf(
				"%s gives %s as %s, and %s gives it as %s: narrow one, so that no token matches both",
				d.Grant, target, cmp.Or(d.Account, own), g.Name, cmp.Or(pair.Account, own))}
		}
	}
	return d
}

// Granted lists all that these claims may have, sorted by target.
func (p *Policy) Granted(caller string, claims jwt.Claims) (granted []Decision) {
	admitting := p.admitting(caller, claims)
	for _, target := range slices.Sorted(maps.Keys(p.IsStatic)) {
		if d := p.decide(admitting, target); d.IsGranted() {
			granted = append(granted, d)
		}
	}
	return granted
}

// Admits reports whether any grant applies to these claims.
func (p *Policy) Admits(caller string, claims jwt.Claims) bool {
	return len(p.admitting(caller, claims)) > 0
}

// Explain has a sentence on what each grant of the caller makes of these claims.
// It is for the operator and never for the caller.
func (p *Policy) Explain(caller string, claims jwt.Claims) (verdicts []string) {
	for _, g := range p.grants {
		if g.Caller == caller {
			verdicts = append(verdicts, g.explain(claims))
		}
	}
	return verdicts
}

// admitting lists the grants that these claims meet, in the order of the settings.
func (p *Policy) admitting(caller string, claims jwt.Claims) (admitting []Grant) {
	candidates := slices.Clone(p.index[indexKey{caller: caller}])
	for claim, values := range claims {
		for _, value := range values {
			candidates = append(candidates, p.index[indexKey{caller, claim, value}]...)
		}
	}
	slices.Sort(candidates)
	for _, i := range slices.Compact(candidates) {
		if p.grants[i].unmet(claims) == nil {
			admitting = append(admitting, p.grants[i])
		}
	}
	return admitting
}

// unmet names, in no order, the claims for which the grant does not admit this token.
func (g Grant) unmet(claims jwt.Claims) (unmet []string) {
	for claim := range g.Match {
		if !slices.ContainsFunc(claims[claim], func(value string) bool { return g.Allows(claim, value) }) {
			unmet = append(unmet, claim)
		}
	}
	if unmet == nil && g.RestsOnName {
		return g.uncheckedID(claims)
	}
	return unmet
}

// Allows reports whether the grant lets a claim have this value, as it does if it does not match that claim.
func (g Grant) Allows(claim, value string) bool {
	return g.Match[claim] == nil || slices.ContainsFunc(g.Match[claim], func(pattern string) bool {
		return matches(pattern, value)
	})
}

func matches(pattern, value string) bool {
	prefix, isPrefix := strings.CutSuffix(pattern, "*")
	return value == pattern || isPrefix && strings.HasPrefix(value, prefix)
}

func isPrefix(pattern string) bool { return strings.HasSuffix(pattern, "*") }

func (g Grant) explain(claims jwt.Claims) string {
	var reasons []string
	for _, claim := range slices.Sorted(slices.Values(g.unmet(claims))) {
		got := cmp.Or(quoteAll(claims[claim], " and "), "missing")
		reason := fmt.Sprintf("%s is %.200s, not %.200s", claim, got, quoteAll(g.Match[claim], " or "))
		if g.Match[claim] == nil {
			reason = fmt.Sprintf("it matches only a name, which can change hands; "+
				"if this is the repository that you mean, add `%s: %.200s` to its match", claim, got)
		}
		reasons = append(reasons, reason)
	}
	if reasons != nil {
		return g.Name + " does not apply: " + strings.Join(reasons, "; ")
	}
	return strings.TrimSuffix(g.Name+" gives "+strings.Join(g.Targets, ", ")+" as "+g.Account, " as ")
}

func quoteAll(values []string, separator string) string {
	quoted := make([]string, len(values))
	for i, value := range values {
		quoted[i] = fmt.Sprintf("%q", value)
	}
	return strings.Join(quoted, separator)
}
