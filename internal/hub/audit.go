package hub

import (
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/hubwire"
	"github.com/tokenbroker/tokenbroker/internal/process"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// auditedClaims say which pod or job called. No other claim is logged.
var auditedClaims = []string{
	"pod", "repository", "repository_id", "project_path", "ref", "event_name", "run_id", "job_id", "actor",
}

// logTooSlow follows a line that was still waiting when the caller had to be answered. That
// line is written once the log drains, and this refusal's then says that nothing was given.
var logTooSlow = logUnavailable.saying(logStalled.message)

// recordGrant must return nil before anything is given out. failure says why a proxied call got no reply.
func (q *request) recordGrant(failure string) *refusal {
	// A proxied call has been made by now, so it counts even if its line has to wait.
	if !q.log("granted", failure, "audit", true, "request_id", q.id, "result", granted.name) && q.route != routeProxy {
		return logTooSlow
	}
	if q.count(granted); q.route != routeTargets {
		d := q.decision
		q.hub.metrics.lastUse.WithLabelValues(d.Grant, d.Account, d.Target).SetToCurrentTime()
	}
	return nil
}

func (q *request) recordRefusal(refused *refusal) {
	q.count(refused.result)
	if refused != logStalled && refused != tooManyRefused {
		q.log("refused", refused.reason, "audit", true, "request_id", q.id, "result", refused.name)
	}
}

func (q *request) count(r result) {
	d := q.decision
	q.hub.metrics.requests.WithLabelValues(q.route, q.identity.Caller, d.Target, d.Account, r.name).Inc()
}

// log adds all that is known of the request to these fields, and reports whether the line is out.
func (q *request) log(message, reason string, fields ...any) bool {
	add := func(name, value string) {
		const longest = 600
		if value != "" {
			fields = append(fields, name, value[:min(len(value), longest)])
		}
	}
	add("route", q.route)
	add("caller", q.identity.Caller)
	add("subject", q.identity.Subject)
	add("target", q.decision.Target)
	add("account", q.decision.Account)
	add("grant", q.decision.Grant)
	add("jti", q.jti)
	add("reason", reason)
	add("unmet", strings.Join(q.decision.Unmet, ","))
	add("remote", q.r.RemoteAddr)
	if q.route == routeProxy && q.isKnown {
		add("method", q.r.Method)
		path := strings.TrimPrefix(q.r.URL.EscapedPath(), hubwire.ProxyPath+q.decision.Target)
		add("path", text.Safe(path, q.callersToken))
	}
	if q.status != 0 {
		fields = append(fields, "status", q.status)
	}
	for _, claim := range auditedClaims {
		add(claim, q.identity.Claims.One(claim))
	}
	isStalled := q.hub.LogOutput.IsStalled()
	return q.hub.logAlways(message, fields...) == nil && !isStalled && q.hub.LogOutput.Sync(process.StallLimit)
}
