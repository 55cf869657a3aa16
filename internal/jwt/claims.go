// Package jwt reads signed tokens: Kanidm's API tokens, any token's claims, and an issuer's keys.
// Nothing here verifies a token, so what it reads explains and schedules, and never decides access.
package jwt

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	josejwt "github.com/go-jose/go-jose/v4/jwt"

	"github.com/tokenbroker/tokenbroker/internal/text"
)

// RenewHint is the cure for a subject JWT that has expired.
const RenewHint = "put a current token in subject_token_file, and have whatever made it renew the file in time"

// Split returns the "alg" and the payload of a token that starts with a JWS header.
// Any other token, an encrypted one (RFC 7516) included, is not signed.
func Split(token string) (algorithm string, payload []byte, isSigned bool) {
	decode := func(part string) []byte {
		decoded, _ := base64.RawURLEncoding.DecodeString(strings.TrimRight(part, "="))
		return decoded
	}
	var header struct{ Alg, Enc string }
	parts := strings.SplitN(token, ".", 4)
	if len(parts) < 2 || json.Unmarshal(decode(parts[0]), &header) != nil || header.Enc != "" {
		return "", nil, false
	}
	if len(parts) == 3 {
		payload = decode(parts[1])
	}
	return header.Alg, payload, true
}

// Times returns a token's "iat" and "exp". Each is zero if the token is opaque or lacks it.
func Times(token string) (issued, expiry time.Time) {
	var claims josejwt.Claims
	_, payload, _ := Split(token)
	_ = json.Unmarshal(payload, &claims)
	return claims.IssuedAt.Time().UTC(), claims.Expiry.Time().UTC()
}

// Claims are the facts in a token. A claim that is an array has several values.
type Claims map[string][]string

// An Object is a token's payload as JSON has it, with each number as a json.Number.
type Object = map[string]any

// ParseObject returns nil unless the payload is one JSON object.
func ParseObject(payload []byte) (object Object) {
	decoder := json.NewDecoder(bytes.NewReader(payload))
	decoder.UseNumber() // A float would round a long ID to its neighbour's.
	if decoder.Decode(&object) != nil || len(bytes.TrimSpace(payload[decoder.InputOffset():])) > 0 {
		return nil
	}
	return object
}

// Values reads one member of an Object: an array's items, or the one value. A number or a boolean
// counts as the text that spells it. Objects and nulls are left out, so they match nothing.
func Values(claim any) (values []string) {
	items, isArray := claim.([]any)
	if !isArray {
		items = []any{claim}
	}
	for _, item := range items {
		switch item.(type) {
		case string, json.Number, bool:
			values = append(values, fmt.Sprint(item))
		}
	}
	return values
}

// ParseClaims reads a token's payload, and returns nil unless that is one JSON object. A claim without Values is left out.
func ParseClaims(payload []byte) Claims {
	object := ParseObject(payload)
	if object == nil {
		return nil
	}
	claims := Claims{}
	for name, claim := range object {
		if values := Values(claim); values != nil {
			claims[name] = values
		}
	}
	return claims
}

// One returns the value of a claim that has exactly one, or "".
func (c Claims) One(name string) string {
	if len(c[name]) != 1 {
		return ""
	}
	return c[name][0]
}

// A Summary is the public facts of a token, safe to print.
type Summary struct {
	Issuer    string
	Subject   string
	Username  string
	Groups    []string
	ID        string // The "jti" claim.
	Algorithm string
}

// Summarize keeps the secrets out of the result. It is empty for an opaque token.
func Summarize(token string, secrets ...string) Summary {
	algorithm, payload, _ := Split(token)
	claims := ParseClaims(payload)
	for _, values := range claims {
		for i, value := range values {
			values[i] = text.Safe(value, secrets...)
		}
	}
	return Summary{
		Issuer: claims.One("iss"), Subject: claims.One("sub"), Username: claims.One("preferred_username"),
		Groups: claims["groups"], ID: claims.One("jti"), Algorithm: text.Safe(algorithm),
	}
}
