package sidecar

import (
	"context"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/engine"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/listen"
	"github.com/tokenbroker/tokenbroker/internal/source"
)

// serveTargetsOf starts the engine and the proxies. If it fails, it leaves nothing behind.
func (s *Sidecar) serveTargetsOf(c *config.Config) (err error) {
	proxies := map[string]*loopbackProxy{}
	for _, spec := range c.Targets {
		if err == nil && spec.HasProxy() {
			proxies[spec.Name], err = s.openProxy(spec)
		}
	}
	if err == nil {
		options := s.Options.Options
		options.Config, options.OnToken = c, s.publishToken
		s.engine, err = engine.New(options)
	}
	if err != nil {
		for _, p := range proxies {
			if p != nil {
				_ = p.listener.Close()
			}
		}
		return err
	}
	s.proxies = proxies
	s.owner.RemoveTokensExcept(s.givesOnlyKey) // A broker that was killed leaves its tokens behind.
	s.tasks.Go(func() error {
		s.engine.Run(s.ctx)
		return nil
	})
	s.publishSetUp(c.Targets)
	gate := listen.NewGate(proxyLimits)
	for _, p := range proxies {
		s.serve(p.newServer(), p.listener, gate)
	}
	s.serving = true
	return nil
}

// givesOnlyKey reports whether a target's file holds its key, which stays good after a restart.
func (s *Sidecar) givesOnlyKey(name string) bool {
	p := s.proxies[name]
	return p != nil && p.spec.OnlyKey()
}

// hasOwnTargets reports whether the settings alone say what to serve, so that there is nothing to wait for.
func (s *Sidecar) hasOwnTargets() bool { return s.Broken == nil && !s.Config.FromHub }

// awaitTargets returns nil once there are targets to serve, or why there are none.
// Until a hub has granted them it asks the hub, and callers who come together share one answer.
func (s *Sidecar) awaitTargets() error {
	s.finding.Lock()
	defer s.finding.Unlock()
	if s.serving || s.hasOwnTargets() || time.Now().Before(s.lookAgain) {
		return s.noTargets
	}
	s.noTargets = s.Broken
	if s.Broken == nil {
		s.noTargets = s.serveTargetsOfHub()
	}
	if s.noTargets != nil {
		// Tools find no old token, and a kubeconfig whose plugin gets the cause.
		s.owner.RemoveTokensExcept(s.givesOnlyKey)
		s.publishSetUp(nil)
		failure := fault.From(s.noTargets)
		s.lookAgain = time.Now().Add(min(max(failure.RetryAfter, time.Second), time.Minute))
		s.Log.Error("there are no targets to serve; every call gets this cause",
			"error", failure.Code, "cause", failure.Message, "hint", failure.Hint)
	}
	return s.noTargets
}

func (s *Sidecar) serveTargetsOfHub() error {
	ctx, cancel := context.WithTimeout(s.ctx, budget.Attempt)
	defer cancel()
	granted, err := new(source.Factory).Hub(s.Config.Shared).Targets(ctx)
	if err != nil {
		return err
	}
	adopted, err := s.Config.WithHubTargets(granted)
	if err != nil {
		return err
	}
	return s.serveTargetsOf(adopted)
}
