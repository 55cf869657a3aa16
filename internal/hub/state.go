package hub

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/hub/keeper"
	"github.com/tokenbroker/tokenbroker/internal/hub/signing"
	"github.com/tokenbroker/tokenbroker/internal/hub/state"
)

// openState opens the state, if the settings name one, and makes the keeper. It does not read the state.
func (h *Hub) openState(place config.HubState) (err error) {
	if place == (config.HubState{}) {
		return nil
	}
	if h.state, err = state.Open(place, h.Cluster); err != nil {
		return err
	}
	h.keeper = keeper.New(h.state, h.Log, h.engine.Metrics.Registry)
	h.engine.Sources.Keeper = h.keeper
	h.measureState()
	return nil
}

// saved is the state as it was last read. A hub without one has an empty Document.
func (h *Hub) saved() state.Document {
	if h.state == nil {
		return state.Document{}
	}
	return h.state.Current()
}

// refreshState reads the state, adds to it whichever key is due, and renews the hub's own certificate.
// A failure leaves the old keys in use.
func (h *Hub) refreshState(ctx context.Context) error {
	err := h.state.Update(ctx, func(d *state.Document) error { return signing.Rotate(d, h.settings()) })
	if wasMissing := h.missesState.Swap(err != nil); err != nil && !wasMissing {
		h.logFailure("cannot read the state or save the next keys, and keeps trying", err)
	}
	return cmp.Or(err, h.renewCertificate())
}

// publishCA brings the CA to the hub's namespace and to each granted one. It returns those where that failed.
func (h *Hub) publishCA(ctx context.Context) []string {
	roots := h.certificate.Load().roots
	// A replica that misses the state may hold an older CA than the others have published.
	if roots == "" || h.Cluster == nil || h.missesState.Load() {
		return nil
	}
	pods, _ := h.settings().GrantedPods()
	pods[h.Cluster.Namespace] = nil
	return signing.Publish(ctx, h.Cluster, roots, slices.Sorted(maps.Keys(pods)))
}
