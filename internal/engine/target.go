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
	"github.com/tokenbroker/tokenbroker/internal/apitoken"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/source"
)

// A target follows one token: it feeds the keeper, and passes each change on to
// the host, the metrics and the log.
type target struct {
	config.Target
	engine *Engine
	log    *slog.Logger
	source source.Source
	// login, if set, trades the source's token for the one that is served.
	login *source.VaultLogin
	// remote is false when the credential is a file, which is neither counted nor cached.
	remote bool
	cache  cache

	// These are used only by changed, which the broker calls in order, so they need no lock.
	previous broker.Status
	hadToken bool
	// lastDoctored needs none either, because runs of doctor take turns.
	lastDoctored time.Time

	// reading guards secrets, which is a digest of what the files held when they were last read.
	reading sync.Mutex
	secrets [sha256.Size]byte

	mu             sync.Mutex
	served         map[Caller][2]exchange.Secret
	apiToken       apitoken.Info
	warnedOfExpiry time.Time
	lastError      *client.Error
	lastErrorAt    time.Time
}

// fetch is the target's broker.Source.
func (t *target) fetch(ctx context.Context) (token exchange.Token, err error) {
	start := time.Now()
	secrets, _, err := t.readSecrets()
	if err == nil {
		t.inspectAPIToken(secrets.SubjectToken)
		token, err = t.credentialSource().Fetch(ctx, secrets)
	}
	if !t.remote || errors.Is(ctx.Err(), context.Canceled) {
		return token, err
	}
	result := "success"
	if err != nil {
		result = string(fault.From(err).Code)
	}
	t.engine.Metrics.Exchanges.WithLabelValues(t.Name, result).Inc()
	t.engine.Metrics.ExchangeDuration.WithLabelValues(t.Name).Observe(time.Since(start).Seconds())
	return token, err
}

func (t *target) changed(status broker.Status) {
	previous := t.previous
	t.previous = status
	if status.Err != nil && status.LastAttempt != previous.LastAttempt {
		t.failed(status)
	}
	token := status.Token
	t.hadToken = t.hadToken || status.Err == nil
	expiry := t.engine.Metrics.TokenExpiry.WithLabelValues(t.Name)
	switch {
	case token.Value.Reveal() == previous.Token.Value.Reveal() && token.ExpiresAt.Equal(previous.Token.ExpiresAt):
		return
	case token.Value.Reveal() == "":
		expiry.Set(0)
		t.log.Warn("withdrew the token: it could not be renewed in time")
	case token.ExpiresAt.IsZero():
		expiry.Set(math.Inf(1))
		t.log.Info("read the static token")
	case t.login != nil && token.Value == previous.Token.Value:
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

func (t *target) failed(status broker.Status) {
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
	for _, name := range e.Config.Names() {
		all = append(all, e.targets[name].status())
	}
	return all
}

func (t *target) status() client.TargetStatus {
	state, _ := t.engine.daemon.Status(t.Name)
	status := client.TargetStatus{
		Name: t.Name, Provider: t.Provider.Name, Identity: identity(state.Token), State: "starting",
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
	status.ExpiresAt, status.ExpiresIn = source.Expiry(state.Token)
	if t.remote {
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
