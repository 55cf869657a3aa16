package sidecar

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/doctor"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/server"
	"github.com/tokenbroker/tokenbroker/internal/source"
)

// Token is the one place where a token leaves through the socket. For a proxied
// target it gives the key, and only while there is a credential behind it, so
// that a caller learns of a refusal before it starts its work.
func (s *Sidecar) Token(ctx context.Context, name string, minTTL time.Duration, caller server.Caller) (client.Token, error) {
	t, ok := s.targets[name]
	if !ok {
		return client.Token{}, fault.UnknownTarget(name, s.Config.Names())
	}
	if t.proxy != nil {
		minTTL = 0
	}
	// A caller who has just changed the file need not wait for the next poll.
	if status, _ := s.broker.Status(name); (t.Static || status.Err != nil && status.Token.Value == exchange.Secret{}) && t.secretsChanged() {
		t.renew(ctx)
	}
	token, err := s.broker.Token(ctx, name, minTTL)
	if err != nil {
		return client.Token{}, fmt.Errorf("target %s: %w", name, err)
	}
	s.metrics.TokensServed.WithLabelValues(name, caller.Via).Inc()
	if t.proxy != nil {
		token = exchange.Token{Value: exchange.NewSecret(t.proxy.Key)}
		t.keyAudit.record(t.log, token, caller)
	} else {
		t.audit.record(t.log, token, caller)
	}
	return source.Deliver(token), nil
}

// Targets describes the targets as tools reach them.
func (s *Sidecar) Targets() []client.Target { return s.described }

// Kubeconfig is the content of the kubeconfig file.
func (s *Sidecar) Kubeconfig() []byte { return s.kubeconfig }

// Metrics serves the Prometheus metrics.
func (s *Sidecar) Metrics() http.Handler { return s.metrics.Handler() }

func (s *Sidecar) isReady() bool {
	select {
	case <-s.ready:
		return true
	default:
		return false
	}
}

// Ready waits until the files are written and each target has been tried, or ctx ends.
func (s *Sidecar) Ready(ctx context.Context) error {
	select {
	case <-s.ready:
	case <-ctx.Done():
	case <-s.ctx.Done():
	}
	if s.isReady() {
		return nil
	}
	if err := s.publisher.failure(); err != nil {
		return fault.New(client.Internal, "the broker is not ready: "+err.Error(), volumeHint)
	}
	return fault.New(client.Internal, "the broker is not ready: its first exchanges are under way", "try again")
}

// Status describes every target.
func (s *Sidecar) Status() client.Status {
	status := client.Status{Version: s.Version, Ready: s.isReady()}
	for _, name := range s.Config.Names() {
		status.Targets = append(status.Targets, s.targets[name].status())
	}
	return status
}

func (t *target) status() client.TargetStatus {
	state, _ := t.sidecar.broker.Status(t.Name)
	status := client.TargetStatus{
		Name: t.Name, Provider: t.Provider.Name, Identity: identity(state.Token),
		Groups: state.Token.Claims.Groups, ClockSkew: int64(state.Token.ClockSkew.Seconds()),
	}
	switch hasToken := state.Token.Value.Reveal() != ""; {
	case hasToken && state.Err == nil:
		status.State = "ok"
	case hasToken:
		status.State = "degraded"
	case state.Err != nil:
		status.State = "failing"
	default:
		status.State = "starting"
	}
	status.ExpiresAt, status.ExpiresIn = source.Expiry(state.Token)
	if !t.Static {
		status.NextRenewal = state.NextAttempt.UTC().Truncate(time.Second)
	}
	if t.proxy != nil {
		status.Proxy = t.proxy.url.String()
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

// Doctor checks the named targets, or all. Runs take turns.
func (s *Sidecar) Doctor(ctx context.Context, names []string) (client.Report, error) {
	selected, err := s.Config.Select(names)
	if err != nil {
		return client.Report{}, err
	}
	select {
	case s.doctoring <- struct{}{}:
		defer func() { <-s.doctoring }()
	case <-ctx.Done():
		return client.Report{}, fault.New(client.Internal, "other doctor runs kept the broker busy", "try again")
	}
	patients := make([]doctor.Patient, len(selected))
	for i, settings := range selected {
		t := s.targets[settings.Name]
		patients[i] = doctor.Patient{Source: t.source, Fetch: t.fetchForDoctor}
	}
	return doctor.Examine(ctx, s.Config, patients), nil
}

// fetchForDoctor makes a real exchange, since a cached token hides a revoked API
// token. A caller in a loop gets one a second at most.
func (t *target) fetchForDoctor(ctx context.Context) (exchange.Token, error) {
	select {
	case <-time.After(time.Until(t.lastDoctored.Add(time.Second))):
	case <-ctx.Done():
		return exchange.Token{}, ctx.Err()
	}
	t.lastDoctored = time.Now()
	if err := t.sidecar.broker.Renew(ctx, t.Name); err != nil {
		return exchange.Token{}, err
	}
	return t.sidecar.broker.Token(ctx, t.Name, 0)
}
