package hub

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/kballard/go-shellquote"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/cluster"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/doctor"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hub/keeper"
	"github.com/tokenbroker/tokenbroker/internal/hub/state"
	"github.com/tokenbroker/tokenbroker/internal/source"
)

// keeperExpiry is when the keeper's saved API token ends. Without one it is long past.
func (h *Hub) keeperExpiry() time.Time { return h.saved().Keeper.Created.Add(keeper.Life) }

func keeperSettings(c *config.Config, sources *source.Factory) keeper.Settings {
	return keeper.Settings{
		Keeper: c.Hub.Keeper, IssuerURL: c.Shared.Exchange.IssuerURL, Transport: sources.Pool(c.Shared.Issuer),
	}
}

// Adopt gives the hubs of these settings a token for their keeper, and destroys the given one.
// It refuses if a runner that is not trusted could read the state. The hubs need not be running.
func Adopt(ctx context.Context, own *cluster.Cluster, c *config.Config, given exchange.Secret, trusted []string) error {
	if c.Hub == nil || c.Hub.Keeper.Account == "" {
		return fault.Usage("the settings have no hub.keeper", "run this in the hub's pod, or with the hub's settings")
	}
	saved, err := state.Open(c.Hub.State, own)
	var readers []string
	if err == nil && c.Hub.State.Secret != "" {
		readers, err = doctor.StateReaders(ctx, own, c.Hub)
	}
	if err != nil {
		return err
	}
	for _, reader := range readers {
		if !slices.Contains(trusted, reader) {
			return fault.New(fault.AccessDenied,
				"the runner "+reader+" could read the hub's state, so nothing was saved",
				"take that right away, as `tokenbroker doctor` says, then stop the hub and delete its state, "+
					"whose keys that runner may have read; or accept the risk with --trust "+shellquote.Join(reader))
		}
	}
	k := keeper.New(saved, slog.New(slog.DiscardHandler), nil)
	k.Configure(keeperSettings(c, new(source.Factory)))
	return k.Adopt(ctx, given, trusted)
}
