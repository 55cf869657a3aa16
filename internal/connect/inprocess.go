package connect

import (
	"context"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/engine"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/hubwire"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/renewal"
	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/target"
)

// An inProcess is an engine inside the command, which answers as a running broker would.
type inProcess struct {
	*engine.Engine
	// patience is what asking a hub for the targets has left of a caller's wait.
	patience time.Duration
}

// Targets also stores the CA files where tools can read them.
func (a inProcess) Targets(context.Context) (targets []client.Target, err error) {
	for _, t := range a.Config.Targets {
		described := t.Describe(t.NeedsBroker())
		if roots := t.Route().Roots(); !t.NeedsBroker() && roots != "" {
			if described.CAFile, err = files.Dir(a.Config.Dir).Store("ca", []byte(roots)); err != nil {
				return nil, err
			}
		}
		targets = append(targets, described)
	}
	return targets, nil
}

func (a inProcess) Token(ctx context.Context, name string, minTTL time.Duration) (client.Token, error) {
	chosen, err := target.Choose(a.Config.Targets, name)
	if err == nil && chosen[0].NeedsBroker() {
		return client.Token{}, fault.NeedsProxy(name)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, a.patience, renewal.ErrLate)
	defer cancel()
	token, err := a.Engine.Token(ctx, name, minTTL)
	if _, isAPIToken := jwt.ParseAPIToken(token.Value.Reveal()); isAPIToken {
		return client.Token{}, fault.NeedsProxy(name) // It is never handed out.
	}
	return source.Deliver(token), err
}

// listingAge is for how long a command with no daemon believes the hub's last list of targets.
const listingAge = time.Minute

// FetchHubTargets completes the settings with what the hub grants. While the hub is away its
// last answer stands, so that cached tokens still serve.
func FetchHubTargets(ctx context.Context, own *config.Config) (*config.Config, error) {
	hub := new(source.Factory).Hub(own.Shared)
	listing := files.Memo[hubwire.Targets]{
		Path: files.Dir(own.Dir).Cached("hub-" + target.Spec{Credential: own.Shared}.Fingerprint()),
		Key:  source.Digest(hub.Secrets()),
	}
	stored, isStored := listing.Load()
	asStored, err := own.WithHubTargets(stored)
	patience, isUsable := budget.Attempt, isStored && err == nil
	if isUsable {
		if listing.SavedWithin(listingAge) {
			return asStored, nil
		}
		patience = budget.EarlyRenewal
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	granted, err := hub.Targets(ctx)
	if isUsable && fault.IsOutage(err) {
		return asStored, nil
	}
	if err != nil {
		return nil, err
	}
	listing.Save(granted)
	return own.WithHubTargets(granted)
}
