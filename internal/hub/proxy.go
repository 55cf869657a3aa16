package hub

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/hubwire"
	"github.com/tokenbroker/tokenbroker/internal/proxy"
	"github.com/tokenbroker/tokenbroker/providers"
)

type visitKey struct{}

var errGrantWithdrawn = errors.New("a reload took the grant away while the request was under way")

// serveProxy leads to a static target's service. The proxy calls authenticate
// before it sends anything, and words a refusal as that service's tools expect.
func (h *Hub) serveProxy(w http.ResponseWriter, r *http.Request, target string) {
	v := h.newVisit(w, r, routeProxy)
	handler, isStatic := v.targets.proxies[target]
	if !isStatic {
		ctx, cancel := context.WithTimeout(r.Context(), answerLimit)
		defer cancel()
		refused := v.authorize(ctx, bearer(r), target)
		if refused == nil {
			refused = deny("the target is not static, so the hub does not proxy it")
		}
		v.refuse(refused)
		return
	}
	ctx, end := context.WithCancelCause(context.WithValue(r.Context(), visitKey{}, v))
	defer end(nil)
	v.end = end
	http.StripPrefix(hubwire.ProxyPath+target, handler).ServeHTTP(w, r.WithContext(ctx))
	if errors.Is(context.Cause(ctx), errGrantWithdrawn) {
		panic(http.ErrAbortHandler) // A reply that had not begun would otherwise be an empty 200.
	}
	if !v.reachedAuthenticate {
		// The proxy has refused the request for its form. The audit line still says whose it was.
		ctx, cancel := context.WithTimeout(ctx, answerLimit)
		defer cancel()
		_ = v.authorize(ctx, providers.Get(v.targets.byName[target].Provider).Key(r), target)
		v.recordRefusal(malformed("invalid_request", "the proxy does not pass on the request's method, path or impersonation"))
	}
}

// endWithGrant keeps a watch or a tunnel from outlasting the grant that admitted it.
func (v *visit) endWithGrant(ctx context.Context) {
	for current := v.state; ; {
		select {
		case <-ctx.Done():
			return
		case <-current.replaced:
		}
		current = v.hub.state.Load()
		if !current.config.Hub.Policy.Decide(v.identity.Caller, v.identity.Claims, v.target).IsGranted() {
			v.record("refused", denied, errGrantWithdrawn.Error())
			v.end(errGrantWithdrawn)
			return
		}
	}
}

// authenticate admits a request that came through serveProxy.
func authenticate(r *http.Request, target, token string) *proxy.Refusal {
	v := r.Context().Value(visitKey{}).(*visit)
	v.reachedAuthenticate = true
	ctx, cancel := context.WithTimeout(r.Context(), answerLimit)
	defer cancel()
	// A clone or a watch may take any time, but only a caller with a grant gets it.
	v.setDeadline(time.Time{})
	refused := v.authorize(ctx, token, target)
	if refused == nil {
		v.record("granted", granted, "")
		go v.endWithGrant(r.Context())
		return nil
	}
	v.setDeadline(time.Now().Add(readLimit))
	const hint = "the hub's log has the reason, under that request ID"
	switch refused = v.recordRefusal(refused); refused.result {
	case unverified:
		return proxy.Unauthenticated(v.description(refused), hint)
	case denied:
		return proxy.Forbidden(v.description(refused), hint)
	}
	return proxy.Unavailable(v.description(refused), "try again")
}

func (v *visit) setDeadline(deadline time.Time) {
	control := http.NewResponseController(v.w)
	_ = control.SetReadDeadline(deadline)
	_ = control.SetWriteDeadline(deadline)
}
