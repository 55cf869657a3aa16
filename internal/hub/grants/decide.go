package grants

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/text"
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
// With an empty target, it says whether any grant admits them.
func (p *Policy) Decide(caller string, claims jwt.Claims, target string) Decision {
	var given Decision
	var unmet []string
	refused := Decision{Pair: Pair{Target: target}, Refusal: "no grant of this caller has the target"}
	for _, g := range p.grants {
		if g.Caller != caller || target != "" && !slices.Contains(g.Targets, target) {
			continue
		}
		switch unmet = g.appendUnmet(unmet[:0], claims); {
		case len(unmet) > 0:
			if refused.Unmet == nil || len(unmet) < len(refused.Unmet) {
				refused.Unmet, refused.Refusal = slices.Clone(unmet), g.Explain(claims)
			}
		case target == "":
			return Decision{Grant: g.Name}
		case !given.IsGranted():
			given = Decision{Pair: p.pair(g, target), Grant: g.Name}
		case p.pair(g, target) != given.Pair:
			return Decision{Pair: refused.Pair, Refusal: fmt.Sprintf(
				"%s and %s give %s as different accounts: narrow one, so that no token matches both",
				given.Grant, g.Name, target)}
		}
	}
	if given.IsGranted() {
		return given
	}
	return refused
}

// Granted lists all that these claims may have, sorted by target.
func (p *Policy) Granted(caller string, claims jwt.Claims) (granted []Decision) {
	// Otherwise each of a thousand targets would be compared with thousands of grants.
	admitting := p.Only(func(g Grant) bool { return g.appendUnmet(nil, claims) == nil })
	for _, target := range slices.Sorted(maps.Keys(p.IsStatic)) {
		if d := admitting.Decide(caller, claims, target); d.IsGranted() {
			granted = append(granted, d)
		}
	}
	return granted
}

// appendUnmet adds to an empty list the claims for which the grant does not admit this token.
// One list can so serve for thousands of grants.
func (g Grant) appendUnmet(unmet []string, claims jwt.Claims) []string {
	for _, c := range g.conditions {
		if !slices.ContainsFunc(claims[c.claim], c.allows) {
			unmet = append(unmet, c.claim)
		}
	}
	if len(unmet) == 0 && g.RestsOnName {
		return g.uncheckedID(claims)
	}
	return unmet
}

// Allows reports whether the grant lets a claim have this value, as it does if it does not match that claim.
func (g Grant) Allows(claim, value string) bool {
	return g.Match[claim] == nil || condition{claim, g.Match[claim]}.allows(value)
}

func (c condition) allows(value string) bool {
	return slices.ContainsFunc(c.patterns, func(pattern string) bool { return matches(pattern, value) })
}

func matches(pattern, value string) bool {
	prefix, isPrefix := strings.CutSuffix(pattern, "*")
	return value == pattern || isPrefix && strings.HasPrefix(value, prefix)
}

func isPrefix(pattern string) bool { return strings.HasSuffix(pattern, "*") }

// Explain is a sentence on what the grant makes of these claims. It is for the operator and never for the caller.
func (g Grant) Explain(claims jwt.Claims) string {
	var reasons []string
	for _, claim := range g.appendUnmet(nil, claims) {
		got := quoteAll(claims[claim], " and ")
		reason := fmt.Sprintf("%s is %s, not %s", claim, got, quoteAll(g.Match[claim], " or "))
		if g.Match[claim] == nil {
			reason = fmt.Sprintf("it matches only a name, which can change hands; "+
				"if this is the repository that you mean, add `%s: %s` to its match", claim, got)
		}
		reasons = append(reasons, reason)
	}
	if reasons != nil {
		return g.Name + " does not apply: " + strings.Join(reasons, "; ")
	}
	return strings.TrimSuffix(g.Name+" gives "+strings.Join(g.Targets, ", ")+" as "+g.Account, " as ")
}

// quoteAll words a claim's values for a log, in which no token may take much room or start a line.
func quoteAll(values []string, separator string) string {
	if values == nil {
		return "missing"
	}
	return fmt.Sprintf(`"%.200s"`, text.Printable(strings.Join(values, `"`+separator+`"`)))
}
