package exchange

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/jwt"
)

// standardClaims hold one value, whatever it looks like (RFC 7519 and OpenID Connect Core, section 5.1).
const standardClaims = "iss sub aud jti azp sid nonce acr client_id name given_name family_name middle_name nickname " +
	"preferred_username profile picture website email gender birthdate zoneinfo locale phone_number address"

func (a *attempt) checkRequiredClaims(claims jwt.Object) error {
	for _, name := range slices.Sorted(maps.Keys(a.RequireClaims)) {
		claim := find(claims, name)
		values := jwt.Values(claim)
		// One string is a list only in scope, and in a Kanidm claim map, which may be joined by commas or spaces.
		var words []string
		isList := name == "scope" || a.Kind == Kanidm && !slices.Contains(strings.Fields(standardClaims), name)
		if joined, _ := claim.(string); isList {
			words = strings.Fields(strings.ReplaceAll(joined, ",", " "))
		}
		for _, want := range a.RequireClaims[name] {
			if !slices.Contains(values, want) && !slices.Contains(words, want) {
				flaw := fmt.Sprintf("lacks %q in claim %q, which require_claims wants; it has %.300s",
					want, name, cmp.Or(strings.Join(values, ", "), `no claim "`+name+`"`))
				failure := a.invalid(flaw, a.claimHint(name, want))
				failure.MissingClaim = name
				return failure
			}
		}
	}
	return nil
}

func (a *attempt) claimHint(name, want string) string {
	switch {
	case a.Kind == Generic:
		return "grant it at the issuer, or correct require_claims; a token that is opaque has no claims at all"
	case a.Token == AccessToken:
		return "Kanidm puts groups and claim maps in the ID token only: set token to id"
	case name == "groups":
		return "run `kanidm group add-members GROUP ACCOUNT`; the scope groups gives SPNs, and groups_name short names"
	}
	return fmt.Sprintf("check require_claims, and the account's groups; then run "+
		"`kanidm system oauth2 update-claim-map %s %s GROUP %s`, which replaces that group's values",
		a.Audience, name, want)
}

// find follows a dotted path. A claim's own name may hold dots, as kubernetes.io
// and any URL do, so each dot is tried as a step and the longest name comes first.
func find(claims jwt.Object, path string) any {
	value := claims[path]
	for i := len(path) - 1; i >= 0 && value == nil; i-- {
		if inner, isObject := claims[path[:i]].(jwt.Object); isObject && path[i] == '.' {
			value = find(inner, path[i+1:])
		}
	}
	return value
}
