package engine

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/tokenbroker/tokenbroker/broker"
	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/renewal"
	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/target"
)

// An entry follows one target's token: it feeds the daemon, and passes each change
// on to the host, the metrics and the log.
type entry struct {
	target.Spec
	fingerprint string
	engine      *Engine
	log         *slog.Logger
	source      source.Source
	// renewer holds the token in a daemon, and cache does on disk.
	renewer *broker.Target
	cache   cache
	// previous is used only by observe, which the broker calls in order, so it needs no lock.
	previous broker.State

	mu     sync.Mutex
	served map[caller][2]string
	// secrets is a digest of what the files held when they were last read.
	secrets                       [sha256.Size]byte
	readAt, inspectedAt, warnedAt time.Time
	apiTokenExpiry                time.Time
	lastError                     *client.Error
	lastErrorAt                   time.Time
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
	if t.engine.onDisk {
		return &t.cache, t.openCache()
	}
	// On demand nothing polls, so a file that is replaced while nobody calls costs no exchange.
	if t.engine.OnDemand && t.isDue(&t.readAt, pollInterval) {
		t.followFiles(ctx)
	}
	return t.renewer, nil
}

// isDue reports whether an interval has passed since last, which it then sets to now.
func (t *entry) isDue(last *time.Time, interval time.Duration) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(*last) < interval {
		return false
	}
	*last = time.Now()
	return true
}

// fetch is the target's broker.Source.
func (t *entry) fetch(ctx context.Context) (token exchange.Token, err error) {
	start := time.Now()
	secrets, err := t.source.Secrets()
	t.noteSecrets(secrets, err)
	t.inspectAPIToken(secrets, err)
	if err == nil {
		token, err = t.source.Fetch(ctx, secrets)
	}
	if !t.source.IsIssued() || errors.Is(ctx.Err(), context.Canceled) {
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
	token, previous := state.Token, t.previous.Token
	if state.Failures > t.previous.Failures {
		t.failed(state)
	}
	t.previous = state
	value := token.Value.Reveal()
	isSame := value == previous.Value.Reveal()
	if isSame && token.ExpiresAt.Equal(previous.ExpiresAt) {
		return
	}
	expiry := timestamp(token.ExpiresAt)
	if value == "" {
		expiry = 0
		t.log.Warn("withdrew the token: it could not be renewed in time")
	} else {
		message := "got a token"
		if isSame {
			message = "renewed the token"
		}
		t.log.Info(message, "identity", identity(token), "jti", token.Claims.ID,
			"expires_in", source.Deliver(token).ExpiresIn, "renew_at", state.NextAttempt.UTC().Format(time.RFC3339))
	}
	if token.ClockSkew.Abs() >= source.NotableSkew && previous.ClockSkew.Abs() < source.NotableSkew {
		t.log.Warn("the issuer's clock and this one differ", "issuer_ahead_by", token.ClockSkew.String(),
			"hint", "tokenbroker copes, but a service whose clock is as far off refuses the tokens")
	}
	t.engine.Metrics.TokenExpiry.WithLabelValues(t.ID()).Set(expiry)
	if t.engine.OnToken != nil {
		t.engine.OnToken(t.Name, token)
	}
}

func (t *entry) failed(state broker.State) {
	failure := fault.From(state.Err)
	t.mu.Lock()
	t.lastError, t.lastErrorAt = failure, state.LastAttempt
	t.mu.Unlock()
	if t.engine.QuietStart && state.Failures == state.Attempts {
		return
	}
	t.log.Warn("cannot get a token", "error", string(failure.Code), "cause", failure.Message, "hint", failure.Hint,
		"operation_id", failure.OperationID,
		"retry_in", time.Until(state.NextAttempt).Round(100*time.Millisecond).String())
}

// Status describes every target.
func (e *Engine) Status() []client.TargetStatus {
	var all []client.TargetStatus
	for _, t := range e.all() {
		all = append(all, t.status())
	}
	return all
}

func (t *entry) status() client.TargetStatus {
	state := t.renewer.State()
	status := client.TargetStatus{
		Name: t.ID(), Provider: t.Provider, Identity: identity(state.Token), State: "starting",
		Groups: state.Token.Claims.Groups, ClockSkew: int64(state.Token.ClockSkew.Seconds()),
	}
	switch hasToken := state.Token.Value.Reveal() != ""; {
	case hasToken && state.Err == nil:
		status.State = "ok"
	case hasToken:
		status.State = "degraded"
	case state.Err != nil:
		status.State = "failing"
	}
	delivered := source.Deliver(state.Token)
	status.ExpiresAt, status.ExpiresIn = delivered.ExpiresAt, delivered.ExpiresIn
	if t.source.IsIssued() {
		status.NextRenewal = state.NextAttempt.UTC().Truncate(time.Second)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	status.APITokenExpiresAt = t.apiTokenExpiry
	status.LastError, status.LastErrorAt = t.lastError, t.lastErrorAt.UTC().Truncate(time.Second)
	return status
}

func identity(token exchange.Token) string {
	return cmp.Or(token.Claims.Username, token.Claims.Subject)
}
