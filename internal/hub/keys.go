package hub

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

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
	return signing.Keys(h.saved().SigningKeys).Sign(h.snapshot().config.Hub.URL, audience, subject)
}

// signedToken names the grant's account, or else the caller, who must not pass for an account.
func (q *request) signedToken(spec target.Spec) (exchange.Token, *fault.Error) {
	subject := cmp.Or(spec.Credential.Account, q.identity.Subject)
	isAccount := q.hub.snapshot().credentials[spec.Name+"/"+subject] != nil
	if subject == "" || isAccount && spec.Credential.Account == "" {
		return exchange.Token{}, fault.New(fault.AccessDenied, "the caller's subject is empty, or is an account's name",
			"give its grant an account")
	}
	token, err := q.hub.sign(spec.Credential.Exchange.Audience, subject)
	if err != nil {
		return token, fault.From(err)
	}
	return token, nil
}

func (h *Hub) serveKeys(w http.ResponseWriter, _ *http.Request) {
	if keys, err := signing.Keys(h.saved().SigningKeys).Public(); err != nil {
		http.Error(w, "the hub has no signing key", http.StatusServiceUnavailable)
	} else {
		listen.WriteJSON(w, http.StatusOK, keys)
	}
}

// rotateKeys adds to the state whichever key is due. A failure leaves the old keys in use.
func (h *Hub) rotateKeys() {
	var err error
	if settings := h.snapshot().config.Hub; h.state != nil && signing.IsDue(h.saved(), settings) {
		err = h.state.Update(h.ctx, func(d *state.Document) error { return signing.Rotate(d, settings) })
	}
	if err == nil {
		h.keysFailure.Store(nil)
	} else if failure := fault.From(err); h.keysFailure.Swap(failure) == nil {
		h.Log.Warn("cannot make the hub's next keys, and keeps trying", "error", failure.Message, "hint", failure.Hint)
	}
}

// tendKeys rotates the keys, and brings the CA to the hub's namespace and to each granted one.
func (h *Hub) tendKeys() {
	publisher := signing.Publisher{Cluster: h.Cluster}
	for {
		// A replica that misses the state may hold an older CA than the others have published.
		isUpToDate := h.state == nil || h.state.Err() == nil
		if served := h.certificate.Load(); served != nil && h.Cluster != nil && isUpToDate {
			pods, _ := h.snapshot().config.Hub.GrantedPods()
			pods[h.Cluster.Namespace] = nil
			ctx, cancel := context.WithTimeout(h.ctx, time.Minute)
			h.lackingCA.Store(new(publisher.Publish(ctx, served.roots, slices.Sorted(maps.Keys(pods)))))
			cancel()
		}
		select {
		case <-h.ctx.Done():
			return
		case <-time.After(state.PollInterval):
			h.rotateKeys()
		}
	}
}

func (h *Hub) measureKeys() {
	gauge := func(name, help string, moment func() time.Time) {
		options := prometheus.GaugeOpts{Name: "tokenbroker_hub_" + name + "_timestamp_seconds", Help: help}
		h.engine.Metrics.Registry.MustRegister(prometheus.NewGaugeFunc(options, func() float64 {
			return float64(max(moment().Unix(), 0))
		}))
	}
	gauge("next_signing_key", "When a new signing key is due, or 0 if there is no key yet.", func() time.Time {
		return signing.Keys(h.saved().SigningKeys).NextRotation()
	})
	gauge("authority_expiry", "When the hub's own CA expires, or 0 if it uses none.", func() time.Time {
		return cmp.Or(h.certificate.Load(), new(certificate)).issuer.Created.Add(signing.AuthorityLife)
	})
}
