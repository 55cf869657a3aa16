package source

import (
	"context"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/target"
)

// Kept is Exchanged, with an API token that the hub's keeper mints.
const Kept target.Kind = "kept"

func init() {
	kinds[Kept] = func(b base) (Source, error) {
		exchanger, err := newExchanger(b)
		return kept{exchanger}, err
	}
}

// A Keeper mints API tokens for the accounts of a hub.
type Keeper interface {
	Token(ctx context.Context, account string) (exchange.Secret, error)
}

// A kept source exchanges an API token that it gets from the keeper each time. The keeper owns that token,
// since all targets of an account share it.
type kept struct{ exchanger }

func (k kept) Fetch(ctx context.Context, secrets exchange.Credentials) (token exchange.Token, err error) {
	secrets.SubjectToken, err = k.factory.Keeper.Token(ctx, k.Account)
	if fault.Is(err, fault.CredentialRejected) {
		// A refusal would be remembered for minutes, and no file changes to say that `hub adopt` has mended it.
		err = fault.New(fault.IssuerUnavailable, err.Error(), fault.From(err).Hint)
	}
	if err != nil {
		return token, err
	}
	return k.issuer.Exchange(ctx, secrets)
}

func (k kept) Diagnose(ctx context.Context, d *Diagnosis) {
	_, err := k.factory.Keeper.Token(ctx, k.Account)
	if err != nil {
		d.Fail(SecretCheck, err)
	} else {
		d.Pass(SecretCheck, "the keeper minted one for "+k.Account)
	}
	d.checkExchange(ctx, err == nil, k.issuer)
}
