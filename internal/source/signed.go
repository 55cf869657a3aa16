package source

import (
	"context"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/target"
)

func init() {
	kinds[target.Signed] = func(b base) (Source, error) { return signed{b}, nil }
}

// A signed source needs no secret and no issuer. The hub signs for each caller directly, so only doctor uses it.
type signed struct{ base }

func (s signed) Fetch(context.Context, exchange.Credentials) (exchange.Token, error) {
	return s.factory.Sign(s.Exchange.Audience, s.Account)
}

func (s signed) Diagnose(ctx context.Context, d *Diagnosis) {
	const name = "signature"
	if s.factory.Sign == nil || s.Account == "" {
		d.Skip(name, "only a running hub signs, for a grant's account or a caller's own subject")
	} else if d.getToken(ctx, name) {
		d.Pass(name, "the hub signs with sub "+s.Account+" and aud "+s.Exchange.Audience)
	}
}
