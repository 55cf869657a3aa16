package hub

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/engine"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hubwire"
	"github.com/tokenbroker/tokenbroker/internal/proxy"
	"github.com/tokenbroker/tokenbroker/internal/target"
)

// targets are a running engine, and the proxy of each static target.
type targets struct {
	engine  *engine.Engine
	byName  map[string]target.Spec
	proxies map[string]*proxy.Proxy
	// digest stands for the settings from which they were made.
	digest [sha256.Size]byte
	stop   context.CancelFunc
}

func digestOfTargets(c *config.Config) [sha256.Size]byte {
	digest := sha256.New()
	fmt.Fprintf(digest, "%#v", c.Hub.URL)
	for _, target := range c.Targets {
		fmt.Fprintf(digest, "%#v", target.Fingerprint())
	}
	return [sha256.Size]byte(digest.Sum(nil))
}

func (h *Hub) startTargets(c *config.Config) (_ *targets, err error) {
	t := &targets{byName: map[string]target.Spec{}, proxies: map[string]*proxy.Proxy{}, digest: digestOfTargets(c)}
	// Each caller's own broker logs in to Vault, so that its end revokes no other's token.
	own := *c
	own.Targets = nil
	for _, target := range c.Targets {
		t.byName[target.Name] = target
		target.VaultRole, target.VaultMount = "", ""
		own.Targets = append(own.Targets, target)
	}
	if t.engine, err = engine.New(engine.Options{Config: &own, Log: h.Log, Version: h.Version, OnDemand: true}); err != nil {
		return nil, err
	}
	for _, target := range own.Targets {
		if isStatic(target) {
			if t.proxies[target.Name], err = proxy.New(target, h.Log); err != nil {
				return nil, err
			}
		}
	}
	ctx, stop := context.WithCancel(h.ctx)
	t.stop = stop
	h.tasks.Go(func() {
		t.engine.Run(ctx)
		for _, p := range t.proxies {
			p.Close()
		}
	})
	return t, nil
}

// token returns the target's credential, or the cause.
func (t *targets) token(ctx context.Context, name string) (exchange.Token, error) {
	token, err := t.engine.Token(ctx, name, 0)
	if errors.Is(err, context.DeadlineExceeded) {
		return token, fault.New(client.IssuerUnavailable, "target "+name+": the issuer did not answer in time", "check that the issuer is up, and that the hub may reach it")
	}
	return token, err
}

// describe is the target as a caller's broker sees it, with no path of the hub's in it.
func (t *targets) describe(ctx context.Context, target target.Spec) hubwire.Target {
	described := hubwire.Target{Name: target.Name, Service: target.Service, Static: isStatic(target)}
	described.CA, described.CAFile, described.ClientCertFile, described.ClientKeyFile = target.Route().Roots(), "", "", ""
	if isStatic(target) {
		if _, err := t.token(ctx, target.Name); err != nil {
			described.Failure = fault.From(err)
		}
	}
	return described
}

func isStatic(t target.Spec) bool { return t.Credential.Kind == target.Static }
