package exchange

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/apitoken"
	"github.com/tokenbroker/tokenbroker/internal/text"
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
func (c Credentials) echoedIn(jwt string) bool {
	secrets := c.distinctiveSecrets()
	decoder := json.NewDecoder(bytes.NewReader(apitoken.Payload(jwt)))
	for item, err := decoder.Token(); err == nil; item, err = decoder.Token() {
		value, _ := item.(string)
		if slices.ContainsFunc(secrets, func(secret string) bool { return strings.Contains(value, secret) }) {
			return true
		}
	}
	return false
}

// without covers the claims that hold a part of a secret, or some other token.
func (c Claims) without(credentials Credentials) Claims {
	secrets := credentials.distinctiveSecrets()
	for _, field := range []*string{&c.Issuer, &c.Subject, &c.Username, &c.ID} {
		*field = text.Safe(*field, secrets...)
	}
	for i, group := range c.Groups {
		c.Groups[i] = text.Safe(group, secrets...)
	}
	return c
}

func (e *Error) without(credentials Credentials) *Error {
	for _, field := range []*string{&e.Message, &e.Hint, &e.OperationID} {
		*field = text.Safe(*field, credentials.secrets()...)
	}
	return e
}
