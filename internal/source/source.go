package source

import (
	"context"
	"crypto/sha256"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// What both the log and doctor warn of.
const (
	NotableSkew   = 30 * time.Second
	HandedOut     = "static_token_file holds a Kanidm API token, which is being handed out to every caller"
	HandedOutHint = "set proxy_addr on the target, so that tools get a key instead"
)

// An Issuer is the connection pool that all targets share. It loads the trusted
// roots on first use, which a cached or static token never needs.
type Issuer struct {
	transport func() *http.Transport
	used      atomic.Bool
}

// NewIssuer trusts the system's roots and those in caPEM.
func NewIssuer(caPEM []byte) *Issuer {
	return &Issuer{transport: sync.OnceValue(func() *http.Transport { return transport.New(transport.Roots(caPEM)) })}
}

// RoundTrip implements http.RoundTripper.
func (i *Issuer) RoundTrip(r *http.Request) (*http.Response, error) {
	i.used.Store(true)
	return i.transport().RoundTrip(r)
}

// Close drops the idle connections.
func (i *Issuer) Close() {
	if i.used.Load() {
		i.transport().CloseIdleConnections()
	}
}

// A Source yields the tokens of one target.
type Source struct {
	Target config.Target
	// Exchanger is nil for a static target.
	Exchanger *exchange.Client
}

// NewSource does no I/O.
func NewSource(target config.Target, issuer *Issuer) (*Source, error) {
	if target.Static {
		return &Source{Target: target}, nil
	}
	exchangeConfig := target.Exchange
	exchangeConfig.Transport = issuer
	exchanger, err := exchange.New(exchangeConfig)
	return &Source{Target: target, Exchanger: exchanger}, err
}

// Secrets reads the long-lived secrets anew.
func (s *Source) Secrets() (exchange.Credentials, error) {
	token, err := Read(s.Target.Credential)
	if err != nil {
		return exchange.Credentials{}, err
	}
	clientSecret, err := readClientSecret(s.Target.ClientSecret)
	return exchange.Credentials{SubjectToken: token, ClientSecret: clientSecret}, err
}

// Fetch reads the secrets and gets a token with them.
func (s *Source) Fetch(ctx context.Context) (exchange.Token, error) {
	secrets, err := s.Secrets()
	if err != nil {
		return exchange.Token{}, err
	}
	return s.FetchWith(ctx, secrets)
}

// FetchWith gets a token with secrets that the caller has read.
func (s *Source) FetchWith(ctx context.Context, secrets exchange.Credentials) (exchange.Token, error) {
	if s.Exchanger == nil {
		return exchange.Token{Value: secrets.SubjectToken}, nil
	}
	return s.Exchanger.Exchange(ctx, secrets)
}

// Deliver is a token as callers get it.
func Deliver(token exchange.Token) client.Token {
	delivered := client.Token{Token: token.Value.Reveal()}
	delivered.ExpiresAt, delivered.ExpiresIn = Expiry(token)
	return delivered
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

// Digest identifies secrets without revealing them.
func Digest(secrets exchange.Credentials) [sha256.Size]byte {
	return sha256.Sum256([]byte("tokenbroker\n" + secrets.SubjectToken.Reveal() + "\n" + secrets.ClientSecret.Reveal()))
}
