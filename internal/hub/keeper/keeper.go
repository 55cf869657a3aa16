// Package keeper manages the hub's Kanidm API tokens. The keeper is a service account that manages itself and
// the accounts that callers act as. The hub saves only the keeper's token, and mints the others as it needs them.
package keeper

import (
	"cmp"
	"context"
	"crypto/rand"
	"log/slog"
	mathrand "math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hub/state"
)

// Settings say who the keeper is, and how to reach Kanidm. With no account, the keeper does nothing.
type Settings struct {
	config.Keeper
	// IssuerURL is Kanidm's origin as package config spells it, such as https://idm.example.com.
	IssuerURL string
	Transport http.RoundTripper
}

// A Keeper is one replica's use of the keeper's account.
type Keeper struct {
	state    *state.State
	log      *slog.Logger
	settings atomic.Pointer[Settings]
	// replica tells this process's API tokens from those of the other replicas.
	replica string
	results *prometheus.CounterVec
	// skew is how far Kanidm's clock is ahead of ours, in nanoseconds.
	skew atomic.Int64
	// given stands in for the saved token while Adopt runs.
	given state.Minted

	mu       sync.Mutex
	accounts map[string]*account

	// Only Tend uses these. Seen is the ID of the token that was saved at its last call,
	// and tidied that of the last one whose strays are gone.
	seen, tidied string
	// candidate is the last token that was minted for the keeper, saved or not.
	candidate state.Minted
}

// New does no I/O. The registry may be nil. Call Configure before anything else.
func New(saved *state.State, log *slog.Logger, registry prometheus.Registerer) *Keeper {
	results := promauto.With(registry).NewCounterVec(prometheus.CounterOpts{
		Name: "tokenbroker_keeper_results_total",
		Help: "API tokens that the keeper minted, and its failures, by account.",
	}, []string{"account", "result"})
	return &Keeper{state: saved, log: log, replica: newMark(), results: results, accounts: map[string]*account{}}
}

func newMark() string { return rand.Text()[:8] }

func (k *Keeper) saved() state.Keeper { return k.state.Current().Keeper }

// Configure puts settings in force. It may be called at any time.
func (k *Keeper) Configure(settings Settings) { k.settings.Store(&settings) }

// Run calls Tend until ctx ends, and then destroys the tokens that this replica holds for accounts.
func (k *Keeper) Run(ctx context.Context) {
	defer k.Close()
	for {
		if err := k.Tend(ctx); err != nil && ctx.Err() == nil {
			k.log.Warn("the keeper failed, and keeps trying", "error", err, "hint", fault.From(err).Hint)
		}
		// The random part keeps replicas that started together from rotating together.
		pause := min(cmp.Or(k.settings.Load().RotateEvery/8, time.Minute), 5*time.Minute)
		if !budget.Sleep(ctx, pause+mathrand.N(pause)) {
			return
		}
	}
}

// Tend does what is due: it destroys tokens that are no longer needed, and replaces the keeper's own.
// Calls must not overlap.
func (k *Keeper) Tend(ctx context.Context) error {
	account := k.settings.Load().Account
	if account == "" {
		return nil
	}
	err := k.rotate(ctx)
	k.sweepAccounts(ctx, false)
	return k.count(account, err)
}

func (k *Keeper) count(account string, err error) error {
	if err != nil {
		k.results.WithLabelValues(account, "failed").Inc()
	}
	return err
}

// Diagnose asks Kanidm whether the saved token is good.
func (k *Keeper) Diagnose(ctx context.Context) error {
	if err := k.state.Refresh(ctx); err != nil {
		return err
	}
	err := k.examine(ctx, k.saved().Minted)
	if age := k.now().Sub(k.saved().Created); err == nil && age > k.settings.Load().RotateEvery+time.Hour {
		return fault.New(fault.IssuerUnavailable,
			"the keeper's token has not been replaced for "+age.Round(time.Second).String(),
			"the hub's log says why the keeper fails; check that it may write its state")
	}
	return err
}

// examine makes sure that a token is a live one of the keeper, and that the keeper is no administrator.
func (k *Keeper) examine(ctx context.Context, token state.Minted) error {
	account := k.settings.Load().Account
	records, err := k.list(ctx, account)
	if err != nil {
		return err
	}
	// A destroyed token works until it is five minutes old, so only the list shows that it is alive.
	if !isListed(records, token.TokenID) {
		return k.lockedOut("Kanidm does not list it, so it is destroyed or another account's, " +
			"or the keeper does not manage itself")
	}
	return k.refuseAdministrator(ctx, account, token)
}

func (k *Keeper) lockedOut(cause string) error {
	return fault.New(fault.CredentialRejected, "the hub's keeper has no working API token: "+cause,
		"run `kanidm service-account api-token generate "+k.settings.Load().Account+
			" adopt --readwrite | tokenbroker hub adopt`; "+
			"in a cluster, put `kubectl exec -i -n NAMESPACE deploy/tokenbroker --` before tokenbroker")
}
