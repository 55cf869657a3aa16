package exchange

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

type claimSet map[string]json.RawMessage

// values reads a claim as a list: an array's items, or the one value.
func (claims claimSet) values(name string) []string {
	raw, ok := claims.find(name)
	if !ok {
		return nil
	}
	var items []json.RawMessage
	if json.Unmarshal(raw, &items) != nil {
		items = []json.RawMessage{raw}
	}
	values := make([]string, len(items))
	for i, item := range items {
		if json.Unmarshal(item, &values[i]) != nil {
			values[i] = string(item)
		}
	}
	return values
}

// standardClaims hold one value, whatever it looks like (RFC 7519 and OpenID Connect Core, section 5.1).
const standardClaims = "iss sub aud jti azp sid nonce acr client_id name given_name family_name middle_name nickname " +
	"preferred_username profile picture website email gender birthdate zoneinfo locale phone_number address"

// has looks inside a single string only where that is a list: in scope, and in a
// Kanidm claim map, which may join its values with commas or spaces.
func (claims claimSet) has(name, want string, kind Kind) bool {
	isList := name == "scope" || kind == Kanidm && !slices.Contains(strings.Fields(standardClaims), name)
	values := claims.values(name)
	if raw, _ := claims.find(name); isList && bytes.HasPrefix(raw, []byte(`"`)) {
		values = append(values, strings.FieldsFunc(values[0], func(r rune) bool { return r == ',' || r == ' ' })...)
	}
	return slices.Contains(values, want)
}

func (c *Client) checkRequiredClaims(claims claimSet) *Error {
	for _, name := range slices.Sorted(maps.Keys(c.config.RequireClaims)) {
		for _, want := range c.config.RequireClaims[name] {
			if !claims.has(name, want, c.config.Kind) {
				failure := c.missingClaim(claims, name, want)
				failure.MissingClaim = name
				return failure
			}
		}
	}
	return nil
}

func (c *Client) missingClaim(claims claimSet, name, want string) *Error {
	if claims == nil {
		return c.invalid("is opaque, so require_claims cannot be checked", "remove require_claims, or have the issuer send a JWT")
	}
	flaw := fmt.Sprintf("has no claim %q, and require_claims wants %q in it", name, want)
	if values := claims.values(name); len(values) > 0 {
		flaw = fmt.Sprintf("lacks %q in claim %q, which require_claims wants; it has %.300s", want, name, strings.Join(values, ", "))
	}
	switch {
	case c.config.Kind == Generic:
		return c.invalid(flaw, "grant it at the issuer, or correct require_claims")
	case c.config.Token == AccessToken:
		return c.invalid(flaw, "Kanidm puts groups and claim maps in the ID token only: set token to id")
	case name == "groups":
		return c.invalid(flaw, "run `kanidm group add-members GROUP ACCOUNT`; the scope groups gives SPNs, and groups_name gives short names")
	}
	return c.invalid(flaw, fmt.Sprintf(
		"check require_claims, and the account's groups; then run `kanidm system oauth2 update-claim-map %s %s GROUP %s`, which replaces that group's values",
		c.config.Audience, name, want))
}

// find follows a dotted path. A claim's own name may hold dots, as kubernetes.io
// and any URL do, so each dot is tried as a step and the whole name comes first.
func (claims claimSet) find(path string) (json.RawMessage, bool) {
	if value, found := claims[path]; found {
		return value, true
	}
	for dot := strings.LastIndexByte(path, '.'); dot >= 0; dot = strings.LastIndexByte(path[:dot], '.') {
		var inner claimSet
		if json.Unmarshal(claims[path[:dot]], &inner) != nil {
			continue
		}
		if value, found := inner.find(path[dot+1:]); found {
			return value, true
		}
	}
	return nil, false
}
