package devissuer

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/go-jose/go-jose/v4"
)

type signingKey struct {
	id        string
	algorithm jose.SignatureAlgorithm
	private   crypto.Signer
}

func newSigningKey(legacy bool) signingKey {
	if legacy {
		return signingKey{rand.Text(), jose.RS256, must(rsa.GenerateKey(rand.Reader, 2048))}
	}
	return signingKey{rand.Text(), jose.ES256, must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))}
}

func (k signingKey) sign(headerType jose.ContentType, payload []byte) string {
	key := jose.JSONWebKey{Key: k.private, KeyID: k.id}
	return sign(jose.SigningKey{Algorithm: k.algorithm, Key: key}, headerType, payload)
}

func sign(key jose.SigningKey, headerType jose.ContentType, payload []byte) string {
	options := &jose.SignerOptions{}
	if headerType != "" {
		options.WithType(headerType)
	}
	return must(must(must(jose.NewSigner(key, options)).Sign(payload)).CompactSerialize())
}

// must is for steps on values made here, which fail only through a bug.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// RotateKeys replaces every client's signing key and withdraws the old one.
func (iss *Issuer) RotateKeys() {
	iss.mu.Lock()
	defer iss.mu.Unlock()
	for _, c := range iss.clients {
		c.key = newSigningKey(c.LegacyCrypto)
	}
}

// Sign signs any payload with the key of an existing client.
func (iss *Issuer) Sign(client string, payload []byte) string {
	iss.mu.Lock()
	defer iss.mu.Unlock()
	return iss.clients[client].key.sign("", payload)
}

// Verify does what a service does with a token: it checks the signature,
// issuer, audience and expiry, and returns the claims as JSON.
func (iss *Issuer) Verify(client, token string) (json.RawMessage, error) {
	iss.mu.Lock()
	defer iss.mu.Unlock()
	c, ok := iss.clients[client]
	if !ok {
		return nil, fmt.Errorf("no client %q", client)
	}
	signed, err := jose.ParseSignedCompact(token, []jose.SignatureAlgorithm{c.key.algorithm})
	if err != nil {
		return nil, errors.New("token is not a JWT of this client's algorithm")
	}
	payload, err := signed.Verify(c.key.private.Public())
	if err != nil {
		return nil, errors.New("token has a bad signature")
	}
	var claims registeredClaims
	switch err := json.Unmarshal(payload, &claims); {
	case err != nil:
		return nil, err
	case claims.Issuer != iss.IssuerURL(client) || claims.Audience != client:
		return nil, errors.New("token is for another client")
	case iss.now().Unix() >= claims.Expiry:
		return nil, errors.New("token has expired")
	}
	return payload, nil
}

func (iss *Issuer) serveKeys(w http.ResponseWriter, r *http.Request) {
	c, ok := iss.pathClient(w, r)
	if !ok {
		return
	}
	writeJSON(w, http.StatusOK, jose.JSONWebKeySet{Keys: []jose.JSONWebKey{
		{Key: c.key.private.Public(), KeyID: c.key.id, Algorithm: string(c.key.algorithm), Use: "sig"},
	}})
}
