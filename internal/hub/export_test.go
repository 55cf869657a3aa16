package hub

import (
	"context"
	"crypto/x509"
	"net/http"
	"net/http/httptest"

	"github.com/tokenbroker/tokenbroker/internal/config"
)

// WithoutListeners is a hub for tests in which no socket may stay open, and the function that ends it.
// It does not watch its files.
func WithoutListeners(settings *config.Config, options Options) (*Hub, func(), error) {
	h, err := newHub(context.Background(), settings, options)
	return h, func() { h.stop(); _ = h.Wait() }, err
}

// Stream admits a call to the proxy and sends nothing. The result ends when the hub would break the call off.
func (h *Hub) Stream(ctx context.Context, callersToken, target string) context.Context {
	ctx, breakOff := context.WithCancelCause(ctx)
	h.guarded(routeProxy, func(q *request) *refusal {
		if q.callersToken = callersToken; q.authorize(h.snapshot(), target) != nil {
			panic("the call was refused")
		}
		go func() { breakOff(q.awaitWithdrawal(ctx)) }()
		return nil
	})(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
	return ctx
}

// FollowState does now what the hub does every ten seconds.
func (h *Hub) FollowState() { _ = h.refreshState(h.ctx) }

// Leaf is the certificate that the next caller gets.
func (h *Hub) Leaf() *x509.Certificate { return h.certificate.Load().Leaf }
