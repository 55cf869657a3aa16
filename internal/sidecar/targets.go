package sidecar

import (
	"context"
	"maps"
	"slices"

	"github.com/tokenbroker/tokenbroker/broker"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/engine"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/source"
)

// serveTargetsOf starts the engine and the proxies. If it fails, it leaves nothing behind.
func (s *Sidecar) serveTargetsOf(c *config.Config) (err error) {
	options := s.Options.Options
	options.Config, options.OnToken = c, s.publishToken
	if s.engine, err = engine.New(options); err != nil {
		return err
	}
	proxies, shared := map[string]*loopbackProxy{}, newProxyBudget()
	for _, target := range c.Targets {
		if !target.OnlyKey() {
			continue
		}
		p, err := s.listenForProxy(target.Reached(), shared.requests)
		if err != nil {
			for _, bound := range proxies {
				_ = bound.listener.Close()
			}
			return err
		}
		proxies[target.Name] = p
	}
	s.proxies = proxies
	s.owner.RemoveTokensExcept(slices.Collect(maps.Keys(proxies))) // A broker that was killed leaves its tokens behind.
	s.background(s.engine.Run)
	published := make(chan struct{})
	defer close(published)
	for _, p := range proxies {
		s.serve(published, p.newServer(), p.listener, shared.gate)
	}
	s.publishSetUp(c.Targets)
	s.serving.Store(true)
	return nil
}

// serveNoTargets leaves a kubeconfig whose plugin gets the cause, and no old token.
func (s *Sidecar) serveNoTargets() {
	s.owner.RemoveTokensExcept(nil)
	s.publishSetUp(nil)
}

// askHubForTargets keeps asking until it can serve them. A broker.Broker paces the
// attempts and shares them among callers, as it does for any token.
func (s *Sidecar) askHubForTargets() {
	ask := func(ctx context.Context) (exchange.Token, error) {
		if s.serving.Load() {
			return exchange.Token{Value: exchange.NewSecret("serving")}, nil
		}
		err := s.adopt(ctx)
		if err == nil {
			return exchange.Token{Value: exchange.NewSecret("serving")}, nil
		}
		s.serveNoTargets()
		failure := fault.From(err)
		s.Log.Warn("cannot get the targets from the hub", "error", string(failure.Code), "cause", failure.Message, "hint", failure.Hint)
		return exchange.Token{}, failure
	}
	s.listing = broker.New(broker.Config{Sources: map[string]broker.Source{"": ask}})
	s.background(s.listing.Run)
}

func (s *Sidecar) adopt(ctx context.Context) error {
	var sources source.Factory
	defer sources.Close()
	granted, err := sources.Hub(s.Config.Shared).Targets(ctx)
	if err != nil {
		return err
	}
	adopted, err := s.Config.Adopt(granted)
	if err != nil {
		return err
	}
	s.Log.Info("the hub has granted the targets", "caller", adopted.HubCaller, "targets", len(adopted.Targets))
	return s.serveTargetsOf(adopted)
}

// awaitTargets returns nil once there are targets to serve, or why there are none.
func (s *Sidecar) awaitTargets(ctx context.Context) error {
	if s.serving.Load() || s.Broken != nil {
		return s.Broken
	}
	_, err := s.listing.Token(ctx, "", 0)
	return err
}
