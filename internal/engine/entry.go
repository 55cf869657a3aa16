package engine

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/tokenbroker/tokenbroker/broker"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/renewal"
	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/target"
)

// An entry follows one target's token: it feeds the daemon, and passes each change
// on to the host, the metrics and the log.
type entry struct {
	target.Spec
	engine *Engine
	log    *slog.Logger
	source source.Source
	// renewer holds the token in a daemon, and cache does on disk.
	renewer *broker.Target
	cache   cache
	// previous is used only by observe, which the broker calls in order, so it needs no lock.
	previous broker.State
	// nextWarning is used only by warnAhead, which has one caller at a time, so it needs no lock either.
	nextWarning time.Time

	// reading guards secrets, which is a digest of what the files held when they were last read.
	reading sync.Mutex
	secrets string
	// polls picks the callers who read the files again, where nothing else does.
	polls rate.Sometimes

	auditing sync.Mutex
	served   map[caller][2]string
}

func (t *entry) token(ctx context.Context, minTTL time.Duration) (exchange.Token, error) {
	holder, err := t.holder(ctx)
	if err != nil {
		return exchange.Token{}, err
	}
	return renewal.Token(ctx, holder, minTTL)
}

// holder returns what holds the token, once that knows of the target's current secrets.
func (t *entry) holder(ctx context.Context) (renewal.Holder, error) {
	if t.engine.OnDisk {
		return &t.cache, t.openCache()
	}
	// This spares a caller the wait for the next poll, if the file is the credential or may just have been mended.
	mustRead := !t.IsIssued() || t.renewer.State().Err != nil
	// On demand the callers poll, so a file that is replaced while nobody calls costs no exchange.
	if t.engine.OnDemand {
		t.polls.Do(func() { mustRead = true })
	}
	if mustRead && t.renewIfChanged() {
		ctx, cancel := context.WithTimeout(ctx, budget.Glance)
		defer cancel()
		_ = t.renewer.Await(ctx) // If it takes longer, the caller's next step waits for it.
	}
	return t.renewer, nil
}

// fetch is the target's broker.Source.
func (t *entry) fetch(ctx context.Context) (token exchange.Token, err error) {
	start := time.Now()
	secrets, _, err := t.readSecrets()
	if err == nil {
		token, err = t.source.Fetch(ctx, secrets)
	}
	if !t.IsIssued() || errors.Is(ctx.Err(), context.Canceled) {
		return token, err
	}
	result := "success"
	if err != nil {
		result = string(fault.From(err).Code)
	}
	t.engine.Metrics.Exchanges.WithLabelValues(t.ID(), result).Inc()
	t.engine.Metrics.ExchangeDuration.WithLabelValues(t.ID()).Observe(time.Since(start).Seconds())
	return token, err
}

// observe passes on what is new in a state.
func (t *entry) observe(state broker.State) {
	previous := t.previous
	t.previous = state
	isQuiet := t.engine.QuietStart && state.Failures == state.Attempts
	if state.Failures > previous.Failures && !isQuiet {
		failure := state.LastErr
		t.log.Warn("cannot get a token", "error", failure.Code, "cause", failure.Message, "hint", failure.Hint,
			"operation_id", failure.OperationID, "retry_at", state.NextAttempt)
	}
	token, message := state.Token, "got a token"
	if token.Value.Reveal() == previous.Token.Value.Reveal() {
		if token.ExpiresAt.Equal(previous.Token.ExpiresAt) {
			return
		}
		message = "renewed the token"
	}
	if token.Value.Reveal() == "" {
		t.log.Warn("withdrew the token: it could not be renewed in time")
	} else {
		t.log.Info(message, "identity", identity(token), "jti", token.Claims.ID,
			"expires_in", source.Deliver(token).ExpiresIn, "renew_at", state.NextAttempt)
	}
	if token.ClockSkew.Abs() >= source.NotableSkew {
		t.log.Warn("the issuer's clock and this one differ", "issuer_ahead_by", token.ClockSkew.String(),
			"hint", "turn on NTP on both; tokenbroker copes, but a service whose clock is as far off refuses the tokens")
	}
	if t.engine.OnToken != nil {
		t.engine.OnToken(t.Name, token)
	}
}

func identity(token exchange.Token) string {
	return cmp.Or(token.Claims.Username, token.Claims.Subject)
}
