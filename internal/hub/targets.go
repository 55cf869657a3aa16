package hub

import (
	"net/http"

	"github.com/tokenbroker/tokenbroker/internal/hubwire"
	"github.com/tokenbroker/tokenbroker/internal/listen"
	"github.com/tokenbroker/tokenbroker/providers"
)

// serveTargets tells a caller's broker what to serve. It causes no exchange.
func (h *Hub) serveTargets(w http.ResponseWriter, r *http.Request) {
	q, s := h.newRequest(w, r, routeTargets), h.snapshot()
	defer q.finish()
	q.callersToken = providers.Get("").Key(r)
	refused := q.authorize(s, "")
	if q.decision.Target, q.decision.Account = "", ""; refused == nil {
		refused = q.recordGrant("")
	}
	if refused != nil {
		q.refuse(refused)
		return
	}
	credentials := map[string]*credential{}
	for _, decision := range s.config.Hub.Policy.Granted(q.identity.Caller, q.identity.Claims) {
		credentials[decision.Target] = s.credentials[decision.ID()]
	}
	reply := hubwire.Targets{Caller: q.identity.Caller + " " + q.identity.Subject}
	for _, spec := range s.config.Targets {
		if c := credentials[spec.Name]; c != nil {
			reply.Targets = append(reply.Targets, q.describe(c))
		}
	}
	listen.WriteJSON(w, http.StatusOK, reply)
}

// describe is the target as a caller's broker sees it, with no path of the hub's in it.
func (q *request) describe(c *credential) hubwire.Target {
	t := hubwire.Target{Name: c.spec.Name, Service: c.spec.Service, Static: c.proxy != nil}
	t.CA, t.CAFile, t.ClientCertFile, t.ClientKeyFile = c.spec.Route().Roots(), "", "", ""
	if t.Static {
		_, t.Failure = q.token(c)
	}
	return t
}
