package keeper

import (
	"context"
	"errors"
	"maps"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hub/state"
)

const (
	accountLife = time.Hour
	// accountUse leaves time for an exchange, and still makes at most 25 tokens a day.
	accountUse = 58 * time.Minute
)

// An account is one that callers act as. Its token is only ever in this process's memory.
type account struct {
	// turn is held while Kanidm is asked about the account, so that its targets share one token.
	turn *semaphore.Weighted
	state.Minted
	// refusal stands for as long as the token would have, since finding out again takes a new token.
	refusal error
}

// Token returns a read-only API token of the account, which is good for at least two minutes.
func (k *Keeper) Token(ctx context.Context, name string) (exchange.Secret, error) {
	k.mu.Lock()
	a := k.accounts[name]
	if a == nil {
		a = &account{turn: semaphore.NewWeighted(1)}
		k.accounts[name] = a
	}
	k.mu.Unlock()
	if err := a.turn.Acquire(ctx, 1); err != nil {
		return exchange.Secret{}, err
	}
	defer a.turn.Release(1)
	if err := k.count(name, k.prepare(ctx, name, a)); err != nil {
		return exchange.Secret{}, err
	}
	return a.Token.Secret, nil
}

// prepare makes sure that the account holds a token that Kanidm takes.
func (k *Keeper) prepare(ctx context.Context, name string, a *account) error {
	isFresh := k.now().Sub(a.Created).Abs() < accountUse && a.Origin == k.settings.Load().IssuerURL
	// A token that passes needs neither the keeper's token nor the state, so it serves on while those fail.
	if isFresh && (a.refusal != nil || k.refuseAdministrator(ctx, name, a.Minted) == nil) {
		return a.refusal
	}
	records, err := k.sweep(ctx, name, false)
	if err != nil {
		return err
	}
	if !isFresh || !isListed(records, a.TokenID) {
		token, err := k.mint(ctx, name, k.replicaLabel(), accountLife, records)
		if err != nil {
			return err
		}
		a.Minted, a.refusal = token, nil
	}
	// The account is looked at before each use of its token, so that an administrator's is destroyed unused.
	err = k.refuseAdministrator(ctx, name, a.Minted)
	if errors.Is(err, errAdministrator) {
		a.refusal, a.Token = err, state.Secret{}
		_, _ = k.sweep(ctx, name, true) // If this fails, the token expires within the hour.
	}
	// Kanidm refuses a listed token only if the account is not valid now, and a new token would not mend that.
	if fault.Is(err, fault.CredentialRejected) {
		return fault.New(fault.CredentialRejected, "Kanidm refuses a current API token of "+name,
			"run `kanidm service-account validity show "+name+"`")
	}
	return err
}

func (k *Keeper) replicaLabel() string {
	return labelPrefix(k.saved()) + "replica " + k.replica
}

// sweep destroys the account's tokens that any replica made and that have expired, since Kanidm would list
// them for ever. With all, it also destroys this replica's other ones. It returns the list as it was before.
func (k *Keeper) sweep(ctx context.Context, name string, all bool) ([]record, error) {
	records, err := k.list(ctx, name)
	if err != nil {
		return nil, err
	}
	prefix := labelPrefix(k.saved()) + "replica "
	return records, k.destroy(ctx, name, records, func(r record) bool {
		return strings.HasPrefix(r.Label, prefix) && k.age(r) > accountLife || all && r.Label == k.replicaLabel()
	})
}

// sweepAccounts destroys the tokens of the accounts that have been idle since theirs expired, or of all accounts.
func (k *Keeper) sweepAccounts(ctx context.Context, all bool) {
	k.mu.Lock()
	accounts := maps.Clone(k.accounts)
	k.mu.Unlock()
	for name, a := range accounts {
		if !a.turn.TryAcquire(1) {
			continue
		}
		if a.TokenID != "" && (all || k.now().Sub(a.Created) > accountLife) {
			if _, err := k.sweep(ctx, name, true); !fault.IsOutage(err) {
				a.Minted = state.Minted{}
			}
		}
		a.turn.Release(1)
	}
}

// Close destroys the tokens that this replica holds for accounts. Any that it cannot expire within the hour.
func (k *Keeper) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	k.sweepAccounts(ctx, true)
}
