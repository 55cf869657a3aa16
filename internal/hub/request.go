package hub

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hub/callers"
	"github.com/tokenbroker/tokenbroker/internal/hub/grants"
	"github.com/tokenbroker/tokenbroker/internal/listen"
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
	// cleanups give back what the request holds.
	cleanups []func()

	// What the caller sent. replaces is the digest of a token that its service refused.
	callersToken, replaces string
	minTTL                 time.Duration

	// The rest is filled in as it becomes known. A caller is known if it has any grant.
	identity          callers.Identity
	isKnown, hasShare bool
	decision          grants.Decision
	credential        *credential
	jti               string
	// status is that of the reply to a proxied call.
	status int
}

// newRequest begins a request. The caller must finish it.
func (h *Hub) newRequest(w http.ResponseWriter, r *http.Request, route string) *request {
	ctx, cancel := context.WithTimeout(r.Context(), answerLimit)
	q := &request{hub: h, w: w, r: r, id: rand.Text(), route: route, ctx: ctx, cleanups: []func(){cancel}}
	w.Header().Set("X-Request-Id", q.id)
	return q
}

func (q *request) finish() {
	for _, cleanup := range q.cleanups {
		cleanup()
	}
}

// authorize verifies the caller, finds its grant for a target, and takes a place from that grant's
// share. The route of targets names none, and then any grant will do.
func (q *request) authorize(s *snapshot, name string) *refusal {
	name = strings.Clone(name) // A metric's label would otherwise keep the whole request in memory.
	_, exists := s.config.Hub.Policy.IsStatic[name]
	if exists {
		q.decision.Target = name // Any other name is the caller's text, and no label for a metric.
	}
	if q.hub.LogOutput.IsStalled() {
		return logStalled
	}
	var err error
	if q.identity, err = s.verifier.Verify(q.ctx, q.callersToken, s.hasGrant); errors.Is(err, callers.ErrRefused) {
		return unverified.because("the hub does not accept the caller's token", err.Error())
	} else if err != nil {
		// Anyone can get this far, and the cause names the servers and files behind the hub.
		return callerUnavailable.because("the hub cannot check the caller's token", fault.Line(fault.From(err)))
	}
	if exists || q.route == routeTargets {
		q.decision = s.decide(q.identity, name)
	} else {
		q.decision = grants.Decision{Refusal: "no target is named " + text.Quoted(name)}
	}
	q.isKnown = q.decision.IsGranted() || s.hasGrant(q.identity)
	// An account in conflict keeps only its own target from a caller, and not the list of the others.
	if !q.decision.IsGranted() && (q.route != routeTargets || !q.isKnown) {
		return deny("no grant gives it: " + q.decision.Refusal)
	}
	q.credential = s.credentials[q.decision.ID()]
	return q.takeShare()
}

func (s *snapshot) decide(caller callers.Identity, target string) grants.Decision {
	return s.config.Hub.Policy.Decide(caller.Caller, caller.Claims, target)
}

func (s *snapshot) hasGrant(caller callers.Identity) bool {
	return s.config.Hub.Policy.Admits(caller.Caller, caller.Claims)
}

// takeShare also keeps the request's connection from being closed for another.
func (q *request) takeShare() *refusal {
	if q.hasShare {
		return nil
	}
	places := q.hub.limits.answering
	if q.route == routeProxy {
		places = q.hub.limits.proxied
	}
	releaseConnection, err := listen.Hold(q.r)
	if err != nil {
		return limited.saying(err.Error())
	}
	release, err := places.take(q.decision.Grant, q.identity.Subject)
	if q.hasShare = err == nil; q.hasShare {
		q.cleanups = append(q.cleanups, release, releaseConnection)
		return nil
	}
	releaseConnection()
	q.hub.limits.pause(q.decision.Grant, q.identity.Subject)
	return limited.saying(err.Error())
}

// obtain authorizes the request and gets its target's token. If the settings change meanwhile
// it starts again, so that an old grant never yields a new target's token.
func (q *request) obtain(name string, check func(*credential) *refusal) (exchange.Token, *refusal) {
	for {
		s := q.hub.snapshot()
		refused := q.authorize(s, name)
		if refused == nil {
			refused = check(q.credential)
		}
		if refused != nil {
			return exchange.Token{}, refused
		}
		token, cause := q.token(q.credential)
		switch {
		case q.hub.snapshot() != s:
		case cause == nil:
			return token, nil
		default:
			return token, noToken(cause)
		}
	}
}
