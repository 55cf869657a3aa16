package exchange

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/jwt"
)

// An issuer may repeat what it was sent, in an error or in a claim. This file
// keeps the long-lived secrets out of all that an exchange returns.

func (c Credentials) secrets() []string {
	return []string{c.SubjectToken.Reveal(), c.ClientSecret.Reveal()}
}

// distinctiveSecrets leaves out a short secret, which could be a name or a word
// that a claim holds by chance.
func (c Credentials) distinctiveSecrets() []string {
	const shortest = 16
	return slices.DeleteFunc(c.secrets(), func(secret string) bool { return len(secret) < shortest })
}

// echoedIn reports whether a claim of the JWT, at any depth, holds a whole secret.
func (c Credentials) echoedIn(token string) bool {
	secrets := c.distinctiveSecrets()
	_, payload, _ := jwt.Split(token)
	decoder := json.NewDecoder(bytes.NewReader(payload))
	for item, err := decoder.Token(); err == nil; item, err = decoder.Token() {
		value, _ := item.(string)
		if slices.ContainsFunc(secrets, func(secret string) bool { return strings.Contains(value, secret) }) {
			return true
		}
	}
	return false
}
