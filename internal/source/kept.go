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
	kinds[Kept] = func(f *Factory, t target.Spec) (Source, error) {
		exchanger, err := f.exchanger(t.Credential)
		return kept{exchanger, f.Keeper, t.Credential.Account}, err
	}
}

// A Keeper mints API tokens for the accounts of a hub.
type Keeper interface {
	Token(ctx context.Context, account string) (exchange.Secret, error)
}

// A kept source exchanges an API token that it gets from the keeper each time. The keeper owns that token,
// since all targets of an account share it.
type kept struct {
	exchanger
	keeper  Keeper
	account string
}

func (kept) Secrets() (exchange.Credentials, error) { return exchange.Credentials{}, nil }

func (k kept) Fetch(ctx context.Context, secrets exchange.Credentials) (_ exchange.Token, err error) {
	secrets.SubjectToken, err = k.keeper.Token(ctx, k.account)
	if fault.Is(err, fault.CredentialRejected) {
		// A refusal would be remembered for minutes, and no file changes to say that `hub adopt` has mended it.
		err = fault.New(fault.IssuerUnavailable, err.Error(), fault.From(err).Hint)
	}
	if err != nil {
		return exchange.Token{}, err
	}
	return k.Exchange(ctx, secrets)
}

func (k kept) Diagnose(ctx context.Context, d *Diagnosis) {
	_, err := k.keeper.Token(ctx, k.account)
	if d.AccountName = k.account; err != nil {
		d.Fail(SecretCheck, err)
	} else {
		d.Pass(SecretCheck, "the keeper minted one for "+k.account)
	}
	d.checkExchange(ctx, err == nil, k.Discover)
}
