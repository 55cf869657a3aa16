// Package source knows where a target's credential comes from. Each kind of source has a file.
package source

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/config"
)

// What both the log and doctor warn of.
const (
	NotableSkew   = 30 * time.Second
	HandedOut     = "static_token_file holds a Kanidm API token, which is being handed out to every caller"
	HandedOutHint = "set proxy_addr on the target, so that tools get a key instead"
)

// A Source yields the credentials of one target.
type Source interface {
	// Secrets reads the long-lived secrets anew. It does not touch the network.
	Secrets() (exchange.Credentials, error)
	// Fetch gets a credential with secrets that the caller has read.
	Fetch(context.Context, exchange.Credentials) (exchange.Token, error)
}

// A Remote is a Source that asks an issuer, so that its attempts are worth counting and caching.
type Remote interface {
	Source
	Discover(context.Context) (exchange.IssuerInfo, error)
}

// New picks the target's kind of source. It does no I/O.
func New(target config.Target, issuer http.RoundTripper) (Source, error) {
	switch {
	case target.Static:
		return file{target.Credential}, nil
	case target.Relay != "":
		return relay{NewHub(target, issuer)}, nil
	case target.Exchange.Kind == config.HubKind:
		return NewHub(target, issuer), nil
	}
	target.Exchange.Transport = issuer
	client, err := exchange.New(target.Exchange)
	return exchanger{client, subject{target.Credential, target.Exchange.IssuerURL, issuer}, target.ClientSecret}, err
}

// Deliver is a token as callers get it.
func Deliver(token exchange.Token) client.Token {
	at, in := Expiry(token)
	return client.Token{Token: token.Value.Reveal(), ExpiresAt: at, ExpiresIn: in}
}

// Expiry is when a token ends by the wall clock and the whole seconds until
// then. Both are zero for a token that never expires.
func Expiry(token exchange.Token) (time.Time, int64) {
	if token.ExpiresAt.IsZero() {
		return time.Time{}, 0
	}
	remaining := token.Remaining()
	return time.Now().Add(remaining).UTC().Truncate(time.Millisecond), max(int64(remaining/time.Second), 1)
}

// Digest identifies the result of Secrets without revealing it.
func Digest(secrets exchange.Credentials, err error) [sha256.Size]byte {
	return sha256.Sum256(fmt.Appendln(nil, secrets.SubjectToken.Reveal(), secrets.ClientSecret.Reveal(), err))
}
