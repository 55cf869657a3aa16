package hub

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hub/signing"
	"github.com/tokenbroker/tokenbroker/internal/hub/state"
	"github.com/tokenbroker/tokenbroker/internal/listen"
	"github.com/tokenbroker/tokenbroker/internal/target"
)

const keysPath = "/jwks.json"

// saved is the state as it was last read. A hub without one has an empty Document.
func (h *Hub) saved() state.Document {
	if h.state == nil {
		return state.Document{}
	}
	return h.state.Current()
}

func (h *Hub) sign(audience, subject string) (exchange.Token, error) {
	return signing.Sign(h.saved(), h.settings().URL, audience, subject)
}

// signedToken names the grant's account, or else the caller, who must not pass for an account.
func (q *request) signedToken(spec target.Spec) (exchange.Token, error) {
	isAccount := q.hub.snapshot().credentials[spec.Name+"/"+q.Subject] != nil
	if q.Account == "" && (q.Subject == "" || isAccount) {
		return exchange.Token{}, fault.New(fault.AccessDenied, "the caller's subject is empty, or is an account's name",
			"give its grant an account")
	}
	return q.hub.sign(spec.Credential.Exchange.Audience, cmp.Or(q.Account, q.Subject))
}

func (h *Hub) serveKeys(w http.ResponseWriter, _ *http.Request) {
	if keys, err := signing.PublicKeys(h.saved()); err != nil {
		http.Error(w, "the hub has no signing key", http.StatusServiceUnavailable)
	} else {
		listen.WriteJSON(w, http.StatusOK, keys)
	}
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
