package hub

import (
	"context"
	"net/http"
	"net/http/httptest"

	"time"

	"github.com/tokenbroker/tokenbroker/internal/config"
)

// WithoutListeners is a hub for tests in which no socket may stay open, and the function that ends it.
// It does not watch its files.
func WithoutListeners(settings *config.Config, options Options) (*Hub, func(), error) {
	h, err := newHub(context.Background(), settings, options)
	if err == nil {
		h.rotateKeys()
		err = h.loadCertificate()
	}
	return h, h.close, err
}

// ReloadUnwatched is Reload for a hub that is WithoutListeners.
func (h *Hub) ReloadUnwatched() { _ = h.reload(nil) }

// Stream admits a call to the proxy and sends nothing. The result ends when the hub would break the call off.
func (h *Hub) Stream(ctx context.Context, callersToken, target string) context.Context {
	q := h.newRequest(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil), routeProxy)
	defer q.finish()
	if q.callersToken = callersToken; q.authorize(h.snapshot(), target) != nil {
		panic("the call was refused")
	}
	ctx, breakOff := context.WithCancelCause(ctx)
	go q.recheck(ctx, breakOff)
	return ctx
}

// ShiftCertificate makes the hub believe that its certificate was made at another time. Callers get the true one.
func (h *Hub) ShiftCertificate(by time.Duration) {
	aged := *h.certificate.Load()
	aged.Leaf = new(*aged.Leaf)
	aged.Leaf.NotBefore, aged.Leaf.NotAfter = aged.Leaf.NotBefore.Add(by), aged.Leaf.NotAfter.Add(by)
	h.certificate.Store(&aged)
}

// FollowState does now what the hub does every ten seconds.
func (h *Hub) FollowState() {
	_ = h.state.Refresh(h.ctx)
	h.rotateKeys()
}

// TendKeys starts what WithoutListeners leaves out of the keys' care.
func (h *Hub) TendKeys() { h.tasks.Go(h.tendKeys) }
