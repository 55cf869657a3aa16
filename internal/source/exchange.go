package source

import (
	"cmp"
	"context"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/config"
)

// An exchanger trades the subject token at the issuer.
type exchanger struct {
	*exchange.Client
	subject      subject
	clientSecret config.Credential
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
