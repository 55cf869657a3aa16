package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hub/callers"
	"github.com/tokenbroker/tokenbroker/internal/hubwire"
	"github.com/tokenbroker/tokenbroker/internal/proxy"
	"github.com/tokenbroker/tokenbroker/providers"
)

// recheckInterval adds to the 20 s for which a deleted pod's token can still pass.
const recheckInterval = time.Second

var (
	errBrokenOff = errors.New("the request was broken off")
	notStatic    = deny("the target is not static, so the hub does not proxy it")
)

// serveProxy leads to a static target's service.
func (h *Hub) serveProxy(w http.ResponseWriter, r *http.Request, name string) {
	q := h.newRequest(w, r, routeProxy)
	defer q.finish()
	static := h.snapshot().credentials[name]
	if static == nil || static.proxy == nil {
		q.callersToken = providers.Get("").Key(r)
		q.refuse(cmp.Or(q.authorize(h.snapshot(), name), notStatic))
		return
	}
	q.callersToken = providers.Get(static.spec.Provider).Key(r)
	ctx, breakOff := context.WithCancelCause(r.Context())
	defer breakOff(nil)
	prefix, inner, address := hubwire.ProxyPath+name, r.WithContext(ctx), *r.URL
	address.Path = strings.TrimPrefix(address.Path, prefix)
	address.RawPath = strings.TrimPrefix(address.RawPath, prefix)
	inner.URL = &address

	// A clone or a watch may take any time, but only a caller with a grant gets it.
	q.setDeadline(time.Time{})
	token, refused := q.obtain(name, func(c *credential) *refusal {
		if c.proxy == nil { // A reload may have changed it meanwhile.
			return notStatic
		} else if cause := c.proxy.Check(inner); cause != nil {
			return &refusal{result: badRequest, reason: cause.Message, cause: cause}
		}
		return nil
	})
	// The audit line needs the reply's status. This line shows the call even if the hub dies before that.
	if refused == nil && !q.log("forwarding", "", "request_id", q.id) {
		refused = logTooSlow
	}
	if refused != nil {
		q.setDeadline(time.Now().Add(readLimit))
		q.refuseAsService(static.proxy, inner, q.screen(refused))
		return
	}

	go q.recheck(ctx, breakOff)
	defer func() {
		if cause := context.Cause(ctx); errors.Is(cause, errBrokenOff) {
			q.recordRefusal(deny(cause.Error()))
			panic(http.ErrAbortHandler) // A reply that had not begun would otherwise be an empty 200.
		}
	}()
	q.credential.proxy.Forward(w, inner, proxy.Caller{
		URL: h.snapshot().config.Hub.URL + prefix, ID: name, Tokens: &obtained{q, token}, OnReply: q.recordReply,
	})
}

// recordReply writes a proxied call's audit line. The service may have acted, so
// the caller gets its reply even if that line has to wait.
func (q *request) recordReply(status int, cause *fault.Error) {
	switch q.noteStatus(status); {
	case cause == nil:
		q.recordGrant("")
	case cause.Code == proxy.Forbidden || cause.Code == fault.BadRequest: // The proxy has refused the body.
		q.recordRefusal(badRequest.saying(cause.Message))
	default:
		q.recordGrant(cause.Message)
	}
}

// refuseAsService words a refusal as the tools of the target's service expect.
func (q *request) refuseAsService(p *proxy.Proxy, r *http.Request, refused *refusal) {
	code := proxy.Busy
	switch refused.result {
	case unverified:
		code = proxy.InvalidKey
		q.challenge()
	case denied:
		code = proxy.Forbidden
	}
	own := fault.New(code, q.description(refused), "the hub's log has the reason, under that request ID")
	q.noteStatus(p.Refuse(q.w, r, cmp.Or(refused.cause, own)))
	q.recordRefusal(refused)
}

func (q *request) noteStatus(status int) {
	q.status = status
	q.hub.engine.Metrics.CountProxied(q.decision.Target, status)
}

func (q *request) setDeadline(deadline time.Time) {
	control := http.NewResponseController(q.w)
	_ = control.SetReadDeadline(deadline)
	_ = control.SetWriteDeadline(deadline)
}

// recheck keeps a watch or a tunnel from outlasting its grant or its pod. Neither
// an outage of the API server nor the expiry of the caller's token ends it.
func (q *request) recheck(ctx context.Context, breakOff context.CancelCauseFunc) {
	for poll := time.Tick(recheckInterval); ctx.Err() == nil; {
		select {
		case <-ctx.Done():
			return
		case <-poll:
		}
		if !q.hub.snapshot().decide(q.identity, q.decision.Target).IsGranted() {
			breakOff(fmt.Errorf("%w: a reload took the grant away", errBrokenOff))
		} else if q.identity.Recheck != nil {
			if err := q.identity.Recheck(ctx); errors.Is(err, callers.ErrRefused) {
				breakOff(fmt.Errorf("%w: %w", errBrokenOff, err))
			}
		}
	}
}

// obtained gives the proxy the token that was got under the request's grant.
type obtained struct {
	*request
	token exchange.Token
}

func (o *obtained) Token(context.Context, string, time.Duration) (exchange.Token, error) {
	return o.token, nil
}

func (o *obtained) Rejected(id string, token exchange.Token) { o.hub.engine.Rejected(id, token) }

func (o *obtained) Replacement(ctx context.Context, id string, refused exchange.Token) (exchange.Token, error) {
	token, err := o.hub.engine.Replacement(ctx, id, refused)
	// After an edit, the new token may be for another address.
	if err == nil && o.hub.snapshot().credentials[id] == o.credential {
		o.token = token
	}
	return o.token, err
}
