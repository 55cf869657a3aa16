// Package signing makes what the hub signs: the tokens of signed targets, and its own certificate.
// The keys for both are in the hub's state. Which key is in use follows from that state and the clock alone,
// so replicas agree without a word, even while one of them cannot reach the state.
package signing

import (
	"crypto/rand"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hub/state"
)

const (
	// Algorithm signs every token.
	Algorithm = "ES256"

	// KeyPeriod is the length of each third of a key's life: it is published, then it signs, and then it stays
	// published. A service may cache the keys for that long, and a replica may miss the state for that long.
	KeyPeriod = 10 * 24 * time.Hour
	keptKeys  = 3

	// A token's 15 minutes begin a minute early, because Forgejo allows nothing for a clock that is behind.
	backdating, tokenLife = time.Minute, 14 * time.Minute
)

// NextRotation is when a new signing key is due. A key from the future is passed over and not mended,
// since a replica whose clock is still fast would answer each mending with another key.
func NextRotation(d state.Document) (due time.Time) {
	for i, key := range d.SigningKeys {
		// If even the oldest is from the future, this clock may be the wrong one. A key that it
		// dated would look old to the others, who would sign with it before any service knew it.
		if i == 0 || !isFromTheFuture(key) {
			due = key.Created.Add(KeyPeriod)
		}
	}
	return due
}

// PublicKeys is the key set that services fetch. Without keys it is an error, since they would cache an empty set.
func PublicKeys(d state.Document) (set jose.JSONWebKeySet, err error) {
	set.Keys, _, err = parseAll(d.SigningKeys)
	for i, key := range set.Keys {
		set.Keys[i] = key.Public()
	}
	return set, err
}

// Sign returns a new token.
func Sign(d state.Document, issuer, audience, subject string) (exchange.Token, error) {
	_, key, err := parseAll(d.SigningKeys)
	if err != nil {
		return exchange.Token{}, err
	}
	options := new(jose.SignerOptions).WithType("JWT")
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: Algorithm, Key: key}, options)
	if err != nil {
		return exchange.Token{}, err
	}
	now, id := time.Now().Truncate(time.Second), rand.Text()
	token, err := jwt.Signed(signer).Claims(jwt.Claims{
		Issuer: issuer, Audience: jwt.Audience{audience}, Subject: subject, ID: id,
		IssuedAt: jwt.NewNumericDate(now.Add(-backdating)), Expiry: jwt.NewNumericDate(now.Add(tokenLife)),
	}).Serialize()
	return exchange.Token{
		Value: exchange.NewSecret(token), IssuedAt: now, ExpiresAt: now.Add(tokenLife),
		Claims: exchange.Claims{Issuer: issuer, Subject: subject, ID: id, Algorithm: Algorithm},
	}, err
}

// parseAll returns all private keys, and the one that signs now: the newest that has been published for a period.
// The very first key signs at once, since no service can have cached a set without it.
func parseAll(keys []state.Key) (all []jose.JSONWebKey, current jose.JSONWebKey, err error) {
	for i, saved := range keys {
		pair, err := parse(saved)
		if err != nil {
			return all, current, err
		}
		// The certificate only names the key, by its random serial number.
		id := pair.Leaf.SerialNumber.String()
		key := jose.JSONWebKey{Key: pair.PrivateKey, KeyID: id, Algorithm: Algorithm, Use: "sig"}
		all = append(all, key)
		if i == 0 || time.Since(saved.Created) >= KeyPeriod {
			current = key
		}
	}
	if len(keys) == 0 {
		err = fault.New(fault.IssuerUnavailable, "the hub has no signing key, since it has not reached its state yet",
			"run `tokenbroker doctor` in the hub's pod")
	}
	return all, current, err
}
