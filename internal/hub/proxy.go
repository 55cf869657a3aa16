package hub

import (
	"context"
	"net/http"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/hubwire"
	"github.com/tokenbroker/tokenbroker/internal/proxy"
)

type visitKey struct{}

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
	r = r.WithContext(context.WithValue(r.Context(), visitKey{}, v))
	http.StripPrefix(hubwire.ProxyPath+target, handler).ServeHTTP(w, r)
}

// authenticate admits a request that came through serveProxy.
func authenticate(r *http.Request, target, token string) *proxy.Refusal {
	v := r.Context().Value(visitKey{}).(*visit)
	ctx, cancel := context.WithTimeout(r.Context(), answerLimit)
	defer cancel()
	// A clone or a watch may take any time, but only a caller with a grant gets it.
	v.setDeadline(time.Time{})
	refused := v.authorize(ctx, token, target)
	if refused == nil {
		v.record("granted", granted, "")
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
