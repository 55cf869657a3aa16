package source

import (
	"cmp"
	"context"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/target"
)

// Exchanged is a token for which a secret is traded at the issuer.
const Exchanged target.Kind = "exchanged"

func init() {
	kinds[Exchanged] = func(f *Factory, t target.Spec) (Source, error) { return f.exchanger(t.Credential) }
}

// An exchanger trades the subject token at the issuer.
type exchanger struct {
	issued
	*exchange.Client
	subject      subject
	clientSecret target.Secret
}

func (f *Factory) exchanger(c target.Credential) (exchanger, error) {
	web := f.Pool(c.Issuer)
	c.Exchange.Transport = web
	client, err := exchange.New(c.Exchange)
	return exchanger{Client: client, subject: subject{c.Secret, c.Exchange.IssuerURL, web}, clientSecret: c.ClientSecret}, err
}

func (e exchanger) Secrets() (exchange.Credentials, error) {
	token, err := e.subject.read()
	clientSecret, secretErr := readClientSecret(e.clientSecret)
	return exchange.Credentials{SubjectToken: token, ClientSecret: clientSecret}, cmp.Or(err, secretErr)
}

func (e exchanger) Fetch(ctx context.Context, secrets exchange.Credentials) (exchange.Token, error) {
	presented, err := e.subject.token(ctx, secrets.SubjectToken)
	if err != nil {
		return exchange.Token{}, err
	}
	secrets.SubjectToken = presented.Value
	return e.Exchange(ctx, secrets)
}

func (e exchanger) Diagnose(ctx context.Context, d *Diagnosis) {
	d.checkExchange(ctx, d.checkSecret(e), e.Discover)
}
