package hub

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/engine"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hub/callers"
	"github.com/tokenbroker/tokenbroker/internal/hubwire"
	"github.com/tokenbroker/tokenbroker/internal/proxy"
	"github.com/tokenbroker/tokenbroker/providers"
)

// recheckInterval adds to the 20 s for which a deleted pod's token can still pass.
const recheckInterval = time.Second

// serveProxy leads to a static target's service.
func serveProxy(q *request) *refusal {
	name, _, _ := strings.Cut(strings.TrimPrefix(q.r.URL.EscapedPath(), hubwire.ProxyPath), "/")
	prefix := hubwire.ProxyPath + name
	ctx, breakOff := context.WithCancelCause(q.r.Context())
	defer breakOff(nil)
	q.r = q.r.Clone(q.r.Context())
	q.r.URL.Path = strings.TrimPrefix(q.r.URL.Path, prefix)
	q.r.URL.RawPath = strings.TrimPrefix(q.r.URL.RawPath, prefix)
	named := cmp.Or(q.hub.snapshot().credentials[name], new(credential))
	q.service, q.callersToken = named.proxy, providers.Get(named.spec.Provider).Key(q.r)

	// A clone or a watch may take any time, but only a caller with a grant gets it.
	q.setDeadline(time.Time{})
	refused := q.obtain(name)
	// The audit line needs the reply's status. This line shows the call even if the hub dies before that.
	if refused == nil && !q.log("forwarding", result{}, "") {
		refused = logTooSlow
	}
	if refused != nil {
		q.setDeadline(time.Now().Add(readLimit))
		return refused
	}

	go func() { breakOff(q.awaitWithdrawal(ctx)) }()
	defer func() {
		if cause := context.Cause(ctx); cause != nil && q.r.Context().Err() == nil {
			q.recordRefusal(deny("the request was broken off: " + cause.Error()))
			panic(http.ErrAbortHandler) // A reply that had not begun would otherwise be an empty 200.
		}
	}()
	q.credential.proxy.Forward(q.w, q.r.WithContext(ctx), proxy.Caller{
		URL: q.hub.settings().URL + prefix, ID: name, Tokens: obtained{q.hub.engine, q}, OnReply: q.recordReply,
	})
	return nil
}

// recordReply writes a proxied call's audit line. The service may have acted, so
// the caller gets its reply even if that line has to wait.
func (q *request) recordReply(status int, cause *fault.Error) {
	q.noteStatus(status)
	reason := cmp.Or(cause, new(fault.Error)).Message
	if cause != nil && status <= http.StatusMethodNotAllowed { // The proxy has refused the request, and sent nothing.
		q.recordRefusal(badRequest.saying(reason))
		return
	}
	q.log("granted", granted, reason)
	q.count(granted)
}

func (q *request) noteStatus(status int) {
	q.status = status
	q.hub.engine.Metrics.CountProxied(q.Target, status)
}

func (q *request) setDeadline(deadline time.Time) {
	control := http.NewResponseController(q.w)
	_ = control.SetReadDeadline(deadline)
	_ = control.SetWriteDeadline(deadline)
}

// awaitWithdrawal keeps a watch or a tunnel from outlasting its grant or its pod. Neither an outage
// nor the expiry of the caller's token ends it. It returns nil if the call ends first.
func (q *request) awaitWithdrawal(ctx context.Context) error {
	for budget.Sleep(ctx, recheckInterval) {
		s := q.hub.snapshot()
		if !s.decide(q.Identity, q.Target).IsGranted() {
			return errors.New("a reload took the grant away")
		}
		if time.Now().After(q.Expiry) {
			continue
		}
		if _, err := s.verifier.Verify(ctx, q.callersToken, s.hasGrant); errors.Is(err, callers.ErrRefused) {
			return err
		}
	}
	return nil
}

// obtained gives the proxy the token that was got under the request's grant.
type obtained struct {
	*engine.Engine
	*request
}

func (o obtained) Token(context.Context, string) (exchange.Token, error) {
	return o.token, nil
}

func (o obtained) Replacement(ctx context.Context, id string, refused exchange.Token) (exchange.Token, error) {
	token, err := o.Engine.Replacement(ctx, id, refused)
	// After an edit, the new token may be for another address.
	if err == nil && o.hub.snapshot().credentials[id] == o.credential {
		o.token = token
	}
	return o.token, err
}
