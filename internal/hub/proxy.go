package hub

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hubwire"
	"github.com/tokenbroker/tokenbroker/internal/listen"
	"github.com/tokenbroker/tokenbroker/internal/proxy"
	"github.com/tokenbroker/tokenbroker/providers"
)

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
	ctx, end := context.WithCancelCause(r.Context())
	defer end(nil)
	v.end = end
	http.StripPrefix(hubwire.ProxyPath+target, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer h.proxied.Add(-1)
		h.proxied.Add(1)
		metrics := v.targets.engine.Metrics
		if err := v.admit(r, handler, target); err != nil {
			metrics.CountProxied(target, handler.Refuse(w, r, err))
			return
		}
		handler.Forward(w, r, proxy.Caller{
			URL: v.state.config.Hub.URL + hubwire.ProxyPath + target, Tokens: v.targets.engine, ID: target,
			OnReply: func(status int, _ *fault.Error) error { metrics.CountProxied(target, status); return nil },
		})
	})).ServeHTTP(w, r.WithContext(ctx))
	if errors.Is(context.Cause(ctx), errGrantWithdrawn) {
		panic(http.ErrAbortHandler)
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

// admit decides on a request that came through serveProxy.
func (v *visit) admit(r *http.Request, handler *proxy.Proxy, target string) error {
	token := providers.Get(v.targets.byName[target].Provider).Key(r)
	ctx, cancel := context.WithTimeout(r.Context(), answerLimit)
	defer cancel()
	if refusal := handler.Check(r); refusal != nil {
		_ = v.authorize(ctx, token, target) // The audit line still says whose it was.
		v.recordRefusal(malformed("invalid_request", "the proxy does not pass on the request's method, path or impersonation"))
		return refusal
	}
	// A clone or a watch may take any time, but only a caller with a grant gets it.
	v.setDeadline(time.Time{})
	refused := v.authorize(ctx, token, target)
	if refused == nil {
		v.record("granted", granted, "")
		go v.endWithGrant(r.Context())
		if v.hub.proxied.Load() > maxProxied {
			return fault.New(proxy.Busy, fmt.Sprintf("the proxy is at its limit of %d requests at a time", maxProxied), "try again")
		}
		return listen.Prove(r)
	}
	v.setDeadline(time.Now().Add(readLimit))
	const hint = "the hub's log has the reason, under that request ID"
	switch refused = v.recordRefusal(refused); refused.result {
	case unverified:
		return fault.New(proxy.InvalidKey, v.description(refused), hint)
	case denied:
		return fault.New(proxy.Forbidden, v.description(refused), hint)
	}
	return fault.New(proxy.Busy, v.description(refused), "try again")
}

func (v *visit) setDeadline(deadline time.Time) {
	control := http.NewResponseController(v.w)
	_ = control.SetReadDeadline(deadline)
	_ = control.SetWriteDeadline(deadline)
}
