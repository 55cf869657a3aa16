package hub

import (
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hubwire"
	"github.com/tokenbroker/tokenbroker/providers"
)

// serveTargets tells a caller's broker what to serve. It causes no exchange.
func serveTargets(q *request) *refusal {
	s := q.hub.snapshot()
	q.callersToken = providers.Get("").Key(q.r)
	if refused := q.authorize(s, ""); refused != nil {
		return refused
	}
	reply := hubwire.Targets{Caller: q.Caller + " " + q.Subject}
	for _, decision := range s.config.Hub.Policy.Granted(q.Caller, q.Claims) {
		reply.Targets = append(reply.Targets, q.describe(s.credentials[decision.ID()]))
	}
	return answer(q, reply)
}

// describe is the target as a caller's broker sees it, with no path of the hub's in it.
func (q *request) describe(c *credential) hubwire.Target {
	t := hubwire.Target{Name: c.spec.Name, Service: c.spec.Service, Static: c.proxy != nil}
	t.CA, t.CAFile, t.ClientCertFile, t.ClientKeyFile = c.spec.Route().Roots(), "", "", ""
	if t.Static {
		if _, err := q.tokenOf(c); err != nil {
			t.Failure = fault.From(err)
		}
	}
	return t
}
