package source

import (
	"context"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/target"
)

// Exchanged is a token for which a secret is traded at the issuer.
const Exchanged target.Kind = "exchanged"

func init() {
	kinds[Exchanged] = func(b base) (Source, error) { return newExchanger(b) }
}

// An exchanger trades the subject token at the issuer.
type exchanger struct {
	base
	issuer *exchange.Client
}

func newExchanger(b base) (exchanger, error) {
	b.Exchange.Transport = b.factory.Pool(b.Issuer)
	issuer, err := exchange.New(b.Exchange)
	return exchanger{b, issuer}, err
}

func (e exchanger) Fetch(ctx context.Context, secrets exchange.Credentials) (exchange.Token, error) {
	subject, err := e.subjectToken(ctx, secrets.SubjectToken)
	if err != nil {
		return subject, err
	}
	secrets.SubjectToken = subject.Value
	return e.issuer.Exchange(ctx, secrets)
}

func (e exchanger) Diagnose(ctx context.Context, d *Diagnosis) {
	d.checkExchange(ctx, d.checkSecret(e.base), e.issuer)
}
