package hub

import (
	"context"
	"crypto/rand"
	"errors"
	mathrand "math/rand/v2"
	"net/http"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hub/callers"
	"github.com/tokenbroker/tokenbroker/internal/hub/grants"
	"github.com/tokenbroker/tokenbroker/internal/listen"
	"github.com/tokenbroker/tokenbroker/internal/proxy"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// A request is one call of a route that needs a grant.
type request struct {
	hub       *Hub
	w         http.ResponseWriter
	r         *http.Request
	id, route string
	// ctx ends when the caller must have its answer, or when a proxied call must have begun.
	ctx context.Context
	// releases give back the request's share, once it has one.
	releases []func()

	// What the caller sent. replaces is the digest of a token that its service refused.
	callersToken, replaces string
	minTTL                 time.Duration

	// The rest is filled in as it becomes known. A caller is known if it has any grant.
	callers.Identity
	grants.Decision
	isKnown    bool
	credential *credential
	token      exchange.Token
	// service words the refusals of a proxied call, and status is that of its reply.
	service *proxy.Proxy
	status  int
}

// guarded is the handler of a route that needs a grant. serve either answers, or returns the refusal to send.
func (h *Hub) guarded(route string, serve func(*request) *refusal) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), answerLimit)
		defer cancel()
		q := &request{hub: h, w: w, r: r, id: rand.Text(), route: route, ctx: ctx}
		defer func() {
			for _, release := range q.releases {
				release()
			}
		}()
		w.Header().Set("X-Request-Id", q.id)
		if refused := serve(q); refused != nil {
			q.refuse(refused)
		}
	}
}

// authorize verifies the caller, finds its grant for a target, and takes a place from that grant's
// share. The route of targets names none, and then any grant will do.
func (q *request) authorize(s *snapshot, name string) *refusal {
	isStatic, exists := s.config.Hub.Policy.IsStatic[name]
	if exists { // Any other name is the caller's text, and no label for a metric.
		q.Target = strings.Clone(name) // The label would otherwise keep the whole request in memory.
	}
	if q.hub.LogOutput.IsStalled() {
		return logStalled
	}
	var err error
	q.Identity, err = s.verifier.Verify(q.ctx, q.callersToken, s.hasGrant)
	if errors.Is(err, callers.ErrRefused) {
		return unverified.because("the hub does not accept the caller's token", err.Error())
	} else if err != nil {
		// Anyone can get this far, and the cause names the servers and files behind the hub.
		return callerUnavailable.because("the hub cannot check the caller's token", fault.Line(fault.From(err)))
	}
	if exists || q.route == routeTargets {
		q.Decision = s.decide(q.Identity, q.Target)
	} else {
		q.Decision = grants.Decision{Refusal: "no target is named " + text.Quoted(name)}
	}
	q.isKnown = q.IsGranted() || s.hasGrant(q.Identity)
	if !q.IsGranted() {
		return deny("no grant gives it: " + q.Refusal)
	}
	if isStatic != (q.route == routeProxy) {
		return deny("the proxy is for static targets alone, and their credential never leaves the hub")
	}
	q.credential = s.credentials[q.ID()]
	return q.takeShare()
}

func (s *snapshot) decide(caller callers.Identity, target string) grants.Decision {
	return s.config.Hub.Policy.Decide(caller.Caller, caller.Claims, target)
}

func (s *snapshot) hasGrant(caller callers.Identity) bool { return s.decide(caller, "").IsGranted() }

// takeShare also keeps the request's connection from being closed for another.
func (q *request) takeShare() *refusal {
	if q.releases != nil {
		return nil
	}
	places := q.hub.answering
	if q.route == routeProxy {
		places = q.hub.proxied
	}
	releaseConnection, err := listen.Hold(q.r)
	if err != nil {
		return limited.saying(err.Error())
	}
	if release := places.take(q.Grant, q.Subject); release != nil {
		q.releases = append(q.releases, release, releaseConnection)
		return nil
	}
	releaseConnection()
	// Without a pause, a tight loop of retries would take the processor from the others.
	// It varies, so that retries do not come in waves.
	if release := q.hub.pausing.take(q.Grant, q.Subject); release != nil {
		time.Sleep(time.Second/4 + mathrand.N(time.Second))
		release()
	}
	return limited.saying("the caller or its grant is at the limit of its share of the hub")
}

// obtain authorizes the request and gets its target's token. If the settings change meanwhile
// it starts again, so that an old grant never yields a new target's token.
func (q *request) obtain(name string) *refusal {
	for {
		s := q.hub.snapshot()
		if refused := q.authorize(s, name); refused != nil {
			return refused
		}
		var err error
		q.token, err = q.tokenOf(q.credential)
		switch {
		case q.hub.snapshot() != s:
		case err == nil:
			return nil
		default:
			cause := fault.From(err)
			message := "the hub has no token: " + fault.WithOperationID(cause)
			return &refusal{targetUnavailable, message, message, cause}
		}
	}
}
