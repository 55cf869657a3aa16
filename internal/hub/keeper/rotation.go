package keeper

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/hub/state"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
)

// Replicas rotate the keeper's token with no lock and no leader. Two rules make that safe:
//
//  1. A new token's label names the saved token that it is to replace, and it is saved only in place of that one.
//  2. A token is destroyed only if the state, read after the token was listed, holds neither it nor the one that
//     its label names. By the first rule, nobody can save such a token any more.
//
// So a replica may stall or die between any two steps, and any reply may be lost.

// Life is how long Kanidm or the hub may be down before a person must run `hub adopt`.
const Life = 30 * 24 * time.Hour

func labelPrefix(saved state.Keeper) string { return "tokenbroker " + saved.Mark + " " }

func successorLabel(saved state.Keeper) string {
	return labelPrefix(saved) + "after " + cmp.Or(saved.TokenID, "none")
}

// rotate takes the next step of a rotation, if one is due.
func (k *Keeper) rotate(ctx context.Context) error {
	// A token is minted only if there is a state to save it in, and no other replica has done so.
	err := k.state.Refresh(ctx)
	if err != nil {
		return err
	}
	saved := k.saved()
	// The old token lasts for one more call, in which time the other replicas read the new one.
	if saved.TokenID == k.seen && k.seen != k.tidied {
		if err = k.tidy(ctx); err == nil {
			k.tidied = k.seen
		}
	}
	k.seen = saved.TokenID
	// A token from the future is due too, so that a clock which was wrong does not end the rotation.
	if k.now().Sub(saved.Created).Abs() >= k.settings.Load().RotateEvery {
		return k.replace(ctx, saved)
	}
	return err
}

// replace saves a new token in place of the one in old, unless someone else replaces that first.
// A token that could not be saved is kept for the next try.
func (k *Keeper) replace(ctx context.Context, old state.Keeper) error {
	account, label := k.settings.Load().Account, successorLabel(old)
	records, err := k.list(ctx, account)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(records, func(r record) bool { return r.ID == k.candidate.TokenID && r.Label == label }) {
		if k.candidate, err = k.mint(ctx, account, label, Life, records); err != nil {
			return err
		}
	}
	// The new token must work before it replaces one that does.
	if err := k.send(ctx, k.candidate, http.MethodGet, "/v1/self", nil, &struct{}{}); err != nil {
		k.candidate = state.Minted{}
		return err
	}
	return k.state.Update(ctx, func(d *state.Document) error {
		if successorLabel(d.Keeper) == label {
			d.Keeper = old
			d.Keeper.Minted = k.candidate
		}
		return nil
	})
}

// tidy destroys the keeper's tokens that this hub made or was given, and that can never be saved again.
func (k *Keeper) tidy(ctx context.Context) error {
	account := k.settings.Load().Account
	records, err := k.list(ctx, account)
	if err == nil {
		err = k.state.Refresh(ctx)
	}
	if err != nil {
		return err
	}
	saved := k.saved()
	return k.destroy(ctx, account, records, func(r record) bool {
		isOurs := strings.HasPrefix(r.Label, labelPrefix(saved)) || slices.Contains(saved.Given, r.ID)
		return isOurs && r.ID != saved.TokenID && r.Label != successorLabel(saved)
	})
}

// Adopt saves a new token for the keeper, made with the given one, and then destroys the given one.
// It must be the only user of its Keeper.
func (k *Keeper) Adopt(ctx context.Context, given exchange.Secret, trusted []string) error {
	info, ok := jwt.ParseAPIToken(given.Reveal())
	if !ok || !info.ReadWrite && !info.Compact {
		return k.lockedOut("the given text is not a read-write API token of Kanidm")
	}
	k.given = state.Minted{Origin: k.settings.Load().IssuerURL, Token: state.Secret{Secret: given}, TokenID: info.ID}
	if err := k.examine(ctx, k.given); err != nil {
		return err
	}
	// The mark is saved first, so that a token which is minted but never saved is still known as ours.
	if err := k.state.Update(ctx, func(d *state.Document) error {
		d.Keeper.Mark = cmp.Or(d.Keeper.Mark, newMark())
		return nil
	}); err != nil {
		return err
	}
	// If a replica rotates meanwhile, its token is replaced in turn.
	for !slices.Contains(k.saved().Given, info.ID) {
		old := k.saved()
		old.Given, old.Trusted = append(slices.Clip(old.Given), info.ID), trusted
		if err := k.replace(ctx, old); err != nil {
			return err
		}
	}
	k.given = state.Minted{}
	if err := k.tidy(ctx); err != nil {
		return fmt.Errorf(
			"the new token is saved, but the given one is not destroyed yet, which the hub will do: %w", err)
	}
	return nil
}
