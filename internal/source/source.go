// Package source has a file for each kind of credential, which says how
// that is fetched, how it is diagnosed, and how it ends.
package source

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// A Source yields the credentials of one target.
type Source interface {
	// Secrets reads the long-lived secrets anew. It does not touch the network.
	Secrets() (exchange.Credentials, error)
	// Fetch gets a credential with secrets that the caller has read.
	Fetch(context.Context, exchange.Credentials) (exchange.Token, error)
	// IsIssued reports whether a server issues each credential. Only such attempts are counted and cached on disk.
	IsIssued() bool
	// Diagnose checks each link up to the credential, and sets the Diagnosis's Token if there is one.
	Diagnose(context.Context, *Diagnosis)
	// Close ends the credentials that would otherwise outlast the broker.
	Close(context.Context) error
}

// A Resumable is a Source that renews a token where others would replace it.
type Resumable interface {
	// Resume takes over a token that another process got with the same secrets.
	Resume(exchange.Token, exchange.Credentials)
}

// issued is embedded by a Source whose credentials a server issues, and which simply expire.
type issued struct{}

func (issued) IsIssued() bool              { return true }
func (issued) Close(context.Context) error { return nil }

// A Factory makes Sources, which share their connections to an issuer. The zero Factory is ready for use.
type Factory struct {
	// Transport, if set, replaces the network, as in a simulation.
	Transport http.RoundTripper
	// Keeper is needed only for targets of the kind Kept.
	Keeper Keeper
	// Sign makes the tokens of signed targets. Only a hub has it.
	Sign Signer

	mu    sync.Mutex
	pools map[transport.Route]*transport.Pool
}

// kinds has the constructor of each kind of source, which that kind's file adds.
var kinds = map[target.Kind]func(*Factory, target.Spec) (Source, error){}

// New makes the target's kind of source. It does no I/O.
func (f *Factory) New(t target.Spec) (Source, error) {
	from, err := kinds[t.Credential.Kind](f, t)
	if t.VaultRole != "" {
		from = newVaultLogin(t, from)
	}
	return from, err
}

// Pool returns the connections of a route.
func (f *Factory) Pool(route transport.Route) http.RoundTripper {
	if f.Transport != nil {
		return f.Transport
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.pools == nil {
		f.pools = map[transport.Route]*transport.Pool{}
	}
	if f.pools[route] == nil {
		f.pools[route] = transport.NewPool(route, nil)
	}
	return f.pools[route]
}

// Close drops the idle connections.
func (f *Factory) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, pool := range f.pools {
		pool.CloseIdleConnections()
	}
}

// Deliver is a token as callers get it.
func Deliver(token exchange.Token) client.Token {
	delivered := client.Token{Token: token.Value.Reveal()}
	if remaining := token.Remaining(); !token.ExpiresAt.IsZero() {
		delivered.ExpiresAt = time.Now().Add(remaining).UTC().Truncate(time.Millisecond)
		delivered.ExpiresIn = max(int64(remaining/time.Second), 1)
	}
	return delivered
}

// Digest identifies the result of Secrets without revealing it.
func Digest(secrets exchange.Credentials, err error) [sha256.Size]byte {
	return sha256.Sum256(fmt.Appendln(nil, secrets.SubjectToken.Reveal(), secrets.ClientSecret.Reveal(), err))
}
