// Package signing makes what the hub signs: the tokens of signed targets, and its own certificate.
// The keys for both are in the hub's state. Which key is in use follows from that state and the clock alone,
// so replicas agree without a word, even while one of them cannot reach the state.
package signing

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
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

// Keys are the signing keys, the oldest first.
type Keys []state.Key

// NextRotation is when a new key is due.
func (keys Keys) NextRotation() time.Time {
	if len(keys) == 0 {
		return time.Time{}
	}
	return keys[len(keys)-1].Created.Add(KeyPeriod)
}

// Rotated returns the keys with a new one, if that is due. However late it comes, it waits a whole period to sign.
func (keys Keys) Rotated() (Keys, error) {
	if time.Now().Before(keys.NextRotation()) {
		return keys, nil
	}
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalECPrivateKey(private)
	encoded := pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})
	keys = append(keys, state.Key{Private: state.NewSecret(string(encoded)), Created: time.Now()})
	return keys[max(0, len(keys)-keptKeys):], err
}

// Public is the key set that services fetch. Without keys it is an error, since they would cache an empty set.
func (keys Keys) Public() (set jose.JSONWebKeySet, err error) {
	set, _, err = keys.parse()
	for i, key := range set.Keys {
		set.Keys[i] = key.Public()
	}
	return set, err
}

// Sign returns a new token.
func (keys Keys) Sign(issuer, audience, subject string) (exchange.Token, error) {
	_, key, err := keys.parse()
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

// parse returns all private keys, and the one that signs now: the newest that has been published for a period.
// The very first key signs at once, since no service can have cached a set without it.
func (keys Keys) parse() (all jose.JSONWebKeySet, current jose.JSONWebKey, err error) {
	for i, saved := range keys {
		block, _ := pem.Decode([]byte(saved.Private.Reveal()))
		if block == nil {
			return all, current, state.ErrDamaged
		}
		private, err := x509.ParseECPrivateKey(block.Bytes)
		if err != nil {
			return all, current, state.ErrDamaged
		}
		key := jose.JSONWebKey{Key: private, Algorithm: Algorithm, Use: "sig"}
		thumbprint, _ := key.Thumbprint(crypto.SHA256) // It fails only for an unknown type of key.
		key.KeyID = base64.RawURLEncoding.EncodeToString(thumbprint)
		all.Keys = append(all.Keys, key)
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
