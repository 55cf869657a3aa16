// Package engine owns the targets: their sources, tokens, status, audit lines and
// metrics. It knows no listener. With no daemon it is the same engine on a cache on disk.
package engine

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/tokenbroker/tokenbroker/broker"
	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/doctor"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// maxConcurrent spares the issuer when hundreds of targets start together.
const maxConcurrent = 16

// Options set up an Engine.
type Options struct {
	Config  *config.Config
	Log     *slog.Logger
	Version string
	// OnToken, if set, hears of each new token, and of the zero Token when one is withdrawn.
	OnToken func(target string, token exchange.Token)
	// OnDemand makes an attempt only for a caller, so that an idle engine costs the issuer nothing.
	OnDemand bool
	// QuietStart leaves the failures of a first start out of the log, for a caller that prints them itself.
	QuietStart bool
}

// A keeper holds the tokens: a broker.Broker in a daemon, and otherwise the cache on disk.
type keeper interface {
	Token(ctx context.Context, target string, minTTL time.Duration) (exchange.Token, error)
	Renew(ctx context.Context, target string) error
}

// An Engine gets and keeps the credentials of a fixed set of targets.
type Engine struct {
	Options
	Metrics *Metrics
	// daemon is the keeper too, unless the Engine came from OnDisk.
	daemon    *broker.Broker
	keeper    keeper
	issuer    *transport.Pool
	targets   map[string]*target
	doctoring chan struct{}
}

// New returns an Engine that does nothing until Run.
func New(options Options) (*Engine, error) {
	e := &Engine{
		Options: options, Metrics: newMetrics(options.Version), issuer: transport.NewPool(options.Config.Issuer, nil),
		targets: map[string]*target{}, doctoring: make(chan struct{}, 1),
	}
	sources := map[string]broker.Source{}
	for _, settings := range e.Config.Targets {
		from, err := source.New(settings, e.issuer)
		if err != nil {
			return nil, err
		}
		t := &target{Target: settings, engine: e, source: from, log: e.Log.With("target", settings.Name), served: map[Caller][2]exchange.Secret{}}
		_, t.remote = from.(source.Remote)
		if settings.VaultRole != "" {
			t.login, t.remote = source.NewVaultLogin(settings, from), true
		}
		e.targets[t.Name], sources[t.Name] = t, t.fetch
		e.Metrics.TokenExpiry.WithLabelValues(t.Name).Set(0)
	}
	e.daemon = broker.New(broker.Config{
		Sources: sources, MaxConcurrent: maxConcurrent, OnDemand: e.OnDemand,
		OnChange: func(status broker.Status) { e.targets[status.Target].changed(status) },
	})
	e.keeper = e.daemon
	return e, nil
}

// OnDisk returns an Engine for a command with no daemon. Its callers make the
// attempts, and share the results with other processes. Only Token and Doctor apply.
func OnDisk(c *config.Config) (*Engine, error) {
	e, err := New(Options{Config: c, Log: slog.New(slog.DiscardHandler)})
	if err == nil {
		e.keeper = disk(e.targets)
	}
	return e, err
}

// Attempted is closed once every target has been tried, well or not.
func (e *Engine) Attempted() <-chan struct{} { return e.daemon.Ready() }

// Token returns a target's credential with at least minTTL left, or the cause, within 10 s.
func (e *Engine) Token(ctx context.Context, name string, minTTL time.Duration) (exchange.Token, error) {
	if e.targets[name] == nil {
		return exchange.Token{}, fault.UnknownTarget(name, e.Config.Names())
	}
	token, err := e.keeper.Token(ctx, name, minTTL)
	if err != nil {
		err = fmt.Errorf("target %s: %w", name, err)
	}
	return token, err
}

// Rejected reports that a service refused a token, which may bring its renewal forward.
func (e *Engine) Rejected(name string, token exchange.Token) { e.daemon.Rejected(name, token) }

// Replacement is Rejected for a caller who waits for the next token, to try again with it.
func (e *Engine) Replacement(ctx context.Context, name string, refused exchange.Token) (exchange.Token, error) {
	return e.daemon.Replacement(ctx, name, refused)
}

// Doctor checks the named targets, or all. Runs take turns.
func (e *Engine) Doctor(ctx context.Context, names ...string) (client.Report, error) {
	selected, err := e.Config.Select(names)
	if err != nil {
		return client.Report{}, err
	}
	select {
	case e.doctoring <- struct{}{}:
		defer func() { <-e.doctoring }()
	case <-ctx.Done():
		return client.Report{}, fault.New(client.Internal, "other doctor runs kept the broker busy", "try again")
	}
	var targets []doctor.Target
	for _, settings := range selected {
		t := e.targets[settings.Name]
		targets = append(targets, doctor.Target{Settings: settings.Reached(), Source: t.source, Fetch: t.fetchForDoctor})
	}
	return doctor.Examine(ctx, e.Config, targets), nil
}

// fetchForDoctor makes a real exchange, since a cached token hides a revoked API
// token. A caller in a loop gets one a second at most.
func (t *target) fetchForDoctor(ctx context.Context) (exchange.Token, error) {
	if err := sleepUntil(ctx, t.lastDoctored.Add(time.Second)); err != nil {
		return exchange.Token{}, err
	}
	t.lastDoctored = time.Now()
	if t.login != nil {
		return t.jwtForDoctor(ctx)
	}
	if err := t.engine.keeper.Renew(ctx, t.Name); err != nil {
		return exchange.Token{}, err
	}
	return t.engine.keeper.Token(ctx, t.Name, 0)
}

func sleepUntil(ctx context.Context, moment time.Time) error {
	select {
	case <-time.After(time.Until(moment)):
	case <-ctx.Done():
	}
	return ctx.Err()
}
