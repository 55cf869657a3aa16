package connect

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"path/filepath"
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
	warn func(message string)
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
	ctx, cancel := context.WithTimeout(ctx, a.patience)
	defer cancel()
	token, err := a.Engine.Token(ctx, name, minTTL)
	if errors.Is(err, context.DeadlineExceeded) {
		err = renewal.ErrLate
	}
	if _, isAPIToken := jwt.ParseAPIToken(token.Value.Reveal()); isAPIToken {
		return client.Token{}, fault.NeedsProxy(name) // It is never handed out.
	} else if err == nil {
		a.warnOfExpiry(chosen[0])
	}
	return source.Deliver(token), err
}

// listingAge is for how long a command with no daemon believes the hub's last list of targets.
const listingAge = time.Minute

// A listing is that list as it is kept on disk, with a digest of the token that it was given to.
type listing struct {
	For       [sha256.Size]byte
	FetchedAt time.Time
	hubwire.Targets
}

// FetchHubTargets completes the settings with what the hub grants. While the hub is away its
// last answer stands, so that cached tokens still serve.
func FetchHubTargets(ctx context.Context, own *config.Config) (*config.Config, error) {
	var sources source.Factory
	defer sources.Close()
	hub := sources.Hub(own.Shared)
	path := filepath.Join(files.Dir(own.Dir).Cache(), "hub-"+target.Spec{Credential: own.Shared}.Fingerprint())
	fresh, stored, patience := listing{For: source.Digest(hub.Secrets()), FetchedAt: time.Now()}, listing{}, budget.Attempt
	usable := json.Unmarshal(files.ReadPrivate(path), &stored) == nil && stored.For == fresh.For
	if usable {
		if completed, err := own.WithHubTargets(stored.Targets); err == nil && time.Since(stored.FetchedAt).Abs() < listingAge {
			return completed, nil
		}
		patience = budget.EarlyRenewal
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var err error
	if fresh.Targets, err = hub.Targets(ctx); usable && fault.IsOutage(err) {
		return own.WithHubTargets(stored.Targets)
	} else if err != nil {
		return nil, err
	}
	if content, _ := json.Marshal(fresh); files.MakePrivateDir(filepath.Dir(path)) == nil {
		_ = files.Write(path, content) // Without it, the next command only asks again.
	}
	return own.WithHubTargets(fresh.Targets)
}
