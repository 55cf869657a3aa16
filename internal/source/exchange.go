package source

import (
	"cmp"
	"context"
	"net/http"
	"sync"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// An exchanger trades the subject token at the issuer.
type exchanger struct {
	*exchange.Client
	subjectToken, clientSecret config.Credential
}

func (e exchanger) Secrets() (exchange.Credentials, error) {
	token, err := Read(e.subjectToken)
	clientSecret, secretErr := readClientSecret(e.clientSecret)
	return exchange.Credentials{SubjectToken: token, ClientSecret: clientSecret}, cmp.Or(err, secretErr)
}

func (e exchanger) Fetch(ctx context.Context, secrets exchange.Credentials) (exchange.Token, error) {
	return e.Exchange(ctx, secrets)
}

// An Issuer is the connection pool that all targets share. It loads the trusted
// roots on first use, which a cached or static token never needs.
type Issuer func() *http.Transport

// NewIssuer trusts the system's roots and those in caPEM.
func NewIssuer(caPEM []byte) Issuer {
	return sync.OnceValue(func() *http.Transport { return transport.New(transport.Roots(caPEM)) })
}

// RoundTrip implements http.RoundTripper.
func (i Issuer) RoundTrip(r *http.Request) (*http.Response, error) { return i().RoundTrip(r) }
