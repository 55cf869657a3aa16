package engine

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"log/slog"
	"math"
	"sync"
	"time"

	"github.com/tokenbroker/tokenbroker/broker"
	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/renewal"
	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/target"
)

// An entry follows one target's token: it feeds the daemon, and passes each change
// on to the host, the metrics and the log.
type entry struct {
	target.Spec
	// fingerprint is its name at the daemon, and remove takes it away from there.
	fingerprint string
	remove      func()
	engine      *Engine
	log         *slog.Logger
	source      source.Source
	// cache is nil unless the engine is on disk.
	cache *cache

	// These are used only by changed, which the broker calls in order, so they need no lock.
	previous broker.Status
	hadToken bool

	// nextInspection is used only by inspectWhileIdle, so it needs no lock.
	nextInspection time.Time

	// reading guards secrets, which is a digest of what the files held when they were read at readAt.
	reading sync.Mutex
	secrets [sha256.Size]byte
	readAt  time.Time

	mu             sync.Mutex
	served         map[Caller][2]exchange.Secret
	apiToken       jwt.APIToken
	warnedOfExpiry time.Time
	lastError      *client.Error
	lastErrorAt    time.Time
}

func (t *entry) token(ctx context.Context, minTTL time.Duration) (exchange.Token, error) {
	if t.engine.onDisk {
		if err := t.openCache(); err != nil {
			return exchange.Token{}, err
		}
		return renewal.Token(ctx, t.cache, minTTL)
	}
	// On demand nothing polls, so a file that is replaced while nobody calls costs no exchange.
	if t.engine.OnDemand && t.isDueForReading() {
		t.followFiles(ctx)
	}
	return t.engine.daemon.Token(ctx, t.fingerprint, minTTL)
}

func (t *entry) state() broker.Status {
	state, _ := t.engine.daemon.Status(t.fingerprint) // A target that has been removed has none.
	return state
}

// fetch is the target's broker.Source.
func (t *entry) fetch(ctx context.Context) (token exchange.Token, err error) {
	start := time.Now()
	secrets, _, err := t.readSecrets()
	if err == nil {
		t.inspectAPIToken(secrets.SubjectToken)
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

func (t *entry) changed(status broker.Status) {
	previous := t.previous
	t.previous = status
	if status.Err != nil && status.LastAttempt != previous.LastAttempt {
		t.failed(status)
	}
	token := status.Token
	t.hadToken = t.hadToken || status.Err == nil
	expiry := t.engine.Metrics.TokenExpiry.WithLabelValues(t.ID())
	switch {
	case token.Value.Reveal() == previous.Token.Value.Reveal() && token.ExpiresAt.Equal(previous.Token.ExpiresAt):
		return
	case token.Value.Reveal() == "":
		expiry.Set(0)
		t.log.Warn("withdrew the token: it could not be renewed in time")
	case token.ExpiresAt.IsZero():
		expiry.Set(math.Inf(1))
		t.log.Info("read the static token")
	case token.Value == previous.Token.Value:
		expiry.Set(float64(token.ExpiresAt.Unix()))
		t.log.Info("renewed the token", "lifetime", token.Lifetime().Round(time.Second).String(), "renew_at", status.NextAttempt.UTC().Format(time.RFC3339))
	default:
		expiry.Set(float64(token.ExpiresAt.Unix()))
		t.log.Info("got a token", "identity", identity(token), "jti", token.Claims.ID,
			"lifetime", token.Lifetime().Round(time.Second).String(), "renew_at", status.NextAttempt.UTC().Format(time.RFC3339))
		if token.ClockSkew.Abs() >= source.NotableSkew && previous.Token.ClockSkew.Abs() < source.NotableSkew {
			t.log.Warn("the issuer's clock and this one differ", "issuer_ahead_by", token.ClockSkew.String(),
				"hint", "tokenbroker copes, but a service whose clock is as far off refuses the tokens")
		}
	}
	if t.engine.OnToken != nil {
		t.engine.OnToken(t.Name, token)
	}
}

func (t *entry) failed(status broker.Status) {
	failure := fault.From(status.Err)
	t.mu.Lock()
	t.lastError, t.lastErrorAt = failure, status.LastAttempt
	t.mu.Unlock()
	if t.engine.QuietStart && !t.hadToken {
		return
	}
	t.log.Warn("cannot get a token", "error", string(failure.Code), "cause", failure.Message, "hint", failure.Hint,
		"operation_id", failure.OperationID, "retry_in", time.Until(status.NextAttempt).Round(100*time.Millisecond).String())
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
	state := t.state()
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
	status.APITokenExpiresAt = t.apiToken.Expiry
	status.LastError, status.LastErrorAt = t.lastError, t.lastErrorAt.UTC().Truncate(time.Second)
	return status
}

func identity(token exchange.Token) string {
	return cmp.Or(token.Claims.Username, token.Claims.Subject)
}
