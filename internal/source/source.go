// Package source has a file for each kind of credential, which says how
// that is fetched, how it is diagnosed, and how it ends.
package source

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// A Source yields the credentials of one target.
type Source interface {
	// Secrets reads the long-lived secrets anew. It does not touch the network.
	Secrets() (exchange.Credentials, error)
	// Fetch gets a credential with secrets that the caller has read.
	Fetch(context.Context, exchange.Credentials) (exchange.Token, error)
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

// A base is embedded by each kind of Source. It has the methods of one that presents
// a secret, asks no issuer, and has nothing to end.
type base struct {
	target.Credential
	factory *Factory
	// staysInProxy means that a running broker gives its callers only a key.
	staysInProxy bool
}

// Secrets implements Source. There are none if no setting could name one, as when the hub mints or signs.
func (b base) Secrets() (secrets exchange.Credentials, err error) {
	if b.Secret.Setting == "" {
		return secrets, nil
	}
	secrets.SubjectToken, err = b.readSubject()
	// Unlike a token, a client's secret may hold any character, so it is only trimmed.
	clientSecret, secretErr := readText(b.ClientSecret)
	if clientSecret == "" && b.ClientSecret.IsSet() {
		secretErr = cmp.Or(secretErr, rejected(b.ClientSecret, "is empty", "put the client's secret in it"))
	}
	secrets.ClientSecret = exchange.NewSecret(clientSecret)
	return secrets, cmp.Or(err, secretErr)
}

// Diagnose implements Source.
func (b base) Diagnose(ctx context.Context, d *Diagnosis) {
	if d.checkSecret(b) {
		d.checkToken(ctx)
	}
}

// Close implements Source.
func (base) Close(context.Context) error { return nil }

// A Factory makes Sources, which share their connections to a server. The zero Factory is ready for use.
type Factory struct {
	// Transport, if set, replaces the network, as in a simulation.
	Transport http.RoundTripper
	// Keeper is needed only for targets of the kind Kept.
	Keeper Keeper
	// Sign makes the tokens of signed targets. Only a hub has it.
	Sign func(audience, subject string) (exchange.Token, error)

	// pools has a *transport.Pool for each transport.Route.
	pools sync.Map
}

// kinds has the constructor of each kind of source, which that kind's file adds.
var kinds = map[target.Kind]func(base) (Source, error){}

// New makes the target's kind of source. It does no I/O.
func (f *Factory) New(t target.Spec) (Source, error) {
	from, err := kinds[t.Credential.Kind](base{t.Credential, f, t.OnlyKey()})
	if t.VaultRole != "" {
		from = &vaultLogin{Source: from, vaultAPI: vaultAPI{Service: t.Service, web: f.Pool(t.Route())}}
	}
	return from, err
}

// Pool returns the connections of a route.
func (f *Factory) Pool(route transport.Route) http.RoundTripper {
	if f.Transport != nil {
		return f.Transport
	}
	pool, _ := f.pools.LoadOrStore(route, transport.NewPool(route, nil))
	return pool.(*transport.Pool)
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
func Digest(secrets exchange.Credentials, err error) string {
	return text.Digest(fmt.Sprintln(secrets.SubjectToken.Reveal(), secrets.ClientSecret.Reveal(), err))
}
