package sidecar

import (
	"context"
	"crypto/sha256"
	"errors"
	"io/fs"
	"log/slog"
	"math"
	"os"
	"sync"
	"time"

	"github.com/tokenbroker/tokenbroker/broker"
	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/apitoken"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/proxy"
	"github.com/tokenbroker/tokenbroker/internal/server"
	"github.com/tokenbroker/tokenbroker/internal/source"
)

// A target follows one token: it feeds the broker, and passes each change on to
// the file, the metrics and the log.
type target struct {
	config.Target
	sidecar *Sidecar
	log     *slog.Logger
	source  *source.Source
	proxy   *loopbackProxy
	// keyAudit is for the proxy's key, and audit for the credential.
	audit, keyAudit audit

	// Only changed uses this, and the broker calls it in order.
	previous broker.Status
	// Only the one doctor run at a time uses this.
	lastDoctored time.Time

	mu sync.Mutex
	// secrets is a digest of what the latest attempt read, or is about to.
	secrets        [sha256.Size]byte
	apiToken       apitoken.Info
	warnedOfExpiry time.Time
	lastError      *client.Error
	lastErrorAt    time.Time
}

func (s *Sidecar) newTarget(settings config.Target) (*target, error) {
	from, err := source.NewSource(settings, s.issuer)
	if err != nil {
		return nil, err
	}
	t := &target{Target: settings, sidecar: s, source: from, log: s.Log.With("target", settings.Name)}
	s.metrics.TokenExpiry.WithLabelValues(t.Name).Set(0)
	t.secretsChanged()
	if settings.ProxyAddr == "" {
		t.withdrawFile() // A broker that was killed leaves its tokens behind.
		return t, nil
	}

	t.proxy, err = listenForProxy(s.ctx, s.owner.Dir, proxy.Config{
		Target: settings, Log: s.Log,
		Credential: func(ctx context.Context) (exchange.Token, error) {
			token, err := s.broker.Token(ctx, t.Name, 0)
			if err == nil {
				t.audit.record(t.log, token, server.Caller{UID: -1, Via: "proxy"})
			}
			return token, err
		},
		Rejected: func(token exchange.Token) { s.broker.Rejected(t.Name, token) },
		Count:    func(status int) { s.metrics.CountProxied(t.Name, status) },
	})
	if err != nil {
		return nil, err
	}
	s.publisher.publish(s.owner.Token(t.Name), func() error { return t.writeFile(t.proxy.Key) })
	t.log.Info("proxying", "address", t.proxy.url.String(), "upstream", t.URL)
	return t, nil
}

// fetch is the target's broker.Source.
func (t *target) fetch(ctx context.Context) (token exchange.Token, err error) {
	start := time.Now()
	secrets, err := t.source.Secrets()
	t.noteSecrets(secrets)
	if err == nil {
		t.inspectAPIToken(secrets.SubjectToken)
		token, err = t.source.FetchWith(ctx, secrets)
	}
	if t.Static || errors.Is(ctx.Err(), context.Canceled) {
		return token, err
	}
	result := "success"
	if err != nil {
		result = string(fault.From(err).Code)
	}
	t.sidecar.metrics.Exchanges.WithLabelValues(t.Name, result).Inc()
	t.sidecar.metrics.ExchangeDuration.WithLabelValues(t.Name).Observe(time.Since(start).Seconds())
	return token, err
}

func (t *target) changed(status broker.Status) {
	previous := t.previous
	t.previous = status
	if status.Err != nil && status.LastAttempt != previous.LastAttempt {
		t.failed(status)
	}
	token := status.Token
	expiry := t.sidecar.metrics.TokenExpiry.WithLabelValues(t.Name)
	switch {
	case token.Value.Reveal() == previous.Token.Value.Reveal() && token.ExpiresAt.Equal(previous.Token.ExpiresAt):
		return
	case token.Value.Reveal() == "":
		expiry.Set(0)
		t.log.Warn("withdrew the token: it could not be renewed in time")
	case token.ExpiresAt.IsZero():
		expiry.Set(math.Inf(1))
		t.log.Info("read the static token")
	default:
		expiry.Set(float64(token.ExpiresAt.Unix()))
		t.log.Info("got a token", "identity", identity(token), "jti", token.Claims.ID,
			"lifetime", token.Lifetime().Round(time.Second).String(), "renew_at", status.NextAttempt.UTC().Format(time.RFC3339))
		if token.ClockSkew.Abs() >= source.NotableSkew && previous.Token.ClockSkew.Abs() < source.NotableSkew {
			t.log.Warn("the issuer's clock and this one differ", "issuer_ahead_by", token.ClockSkew.String(),
				"hint", "tokenbroker copes, but a service whose clock is as far off refuses the tokens")
		}
	}
	if t.proxy == nil {
		t.publishToken(token)
	}
}

func (t *target) failed(status broker.Status) {
	failure := fault.From(status.Err)
	t.mu.Lock()
	t.lastError, t.lastErrorAt = failure, status.LastAttempt
	t.mu.Unlock()
	if t.sidecar.QuietStart && !t.sidecar.isReady() {
		return
	}
	t.log.Warn("cannot get a token", "error", string(failure.Code), "cause", failure.Message, "hint", failure.Hint,
		"operation_id", failure.OperationID, "retry_in", time.Until(status.NextAttempt).Round(100*time.Millisecond).String())
}

func (t *target) publishToken(token exchange.Token) {
	if token.Value.Reveal() == "" {
		t.withdrawFile()
		return
	}
	t.sidecar.publisher.publish(t.sidecar.owner.Token(t.Name), func() error {
		err := t.writeFile(token.Value.Reveal())
		if err == nil {
			t.audit.record(t.log, token, server.Caller{UID: os.Geteuid(), Via: "file"})
		}
		return err
	})
}

// writeFile leaves no file rather than an old one, which nothing would remove when its token died.
func (t *target) writeFile(content string) error {
	path := t.sidecar.owner.Token(t.Name)
	err := t.sidecar.owner.WriteSecret(path, []byte(content))
	if err != nil {
		_ = os.Remove(path)
	}
	return err
}

func (t *target) withdrawFile() {
	path := t.sidecar.owner.Token(t.Name)
	t.sidecar.publisher.publish(path, func() error {
		if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	})
}
