package source

import (
	"context"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/target"
)

func init() {
	kinds[target.Signed] = func(f *Factory, t target.Spec) (Source, error) {
		return signed{sign: f.Sign, credential: t.Credential}, nil
	}
}

// A Signer makes a token with the hub's own key.
type Signer func(audience, subject string) (exchange.Token, error)

// A signed source needs no secret and no issuer. The hub signs for each caller directly, so only doctor uses it.
type signed struct {
	issued
	sign       Signer
	credential target.Credential
}

func (signed) Secrets() (exchange.Credentials, error) { return exchange.Credentials{}, nil }

func (s signed) Fetch(context.Context, exchange.Credentials) (exchange.Token, error) {
	return s.sign(s.credential.Exchange.Audience, s.credential.Account)
}

func (s signed) Diagnose(ctx context.Context, d *Diagnosis) {
	const name = "signature"
	if s.sign == nil || s.credential.Account == "" {
		d.Add(name, client.Skip, "only a running hub signs, for a grant's account or a caller's own subject", "")
	} else if token, err := d.Renew(ctx); err != nil {
		d.Fail(name, err)
	} else {
		d.Token, d.secrets = token, append(d.secrets, token.Value.Reveal())
		d.Pass(name, "the hub signs with sub "+token.Claims.Subject+" and aud "+s.credential.Exchange.Audience)
	}
}
