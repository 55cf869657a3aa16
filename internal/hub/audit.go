package hub

import (
	"net/http"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/listen"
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

// answer sends a reply once its audit line is out.
func answer[T any](q *request, reply T) *refusal {
	if !q.log("granted", granted, "") {
		return logTooSlow
	}
	q.countGrant()
	listen.WriteJSON(q.w, http.StatusOK, reply)
	return nil
}

func (q *request) countGrant() {
	q.count(granted)
	if q.route != routeTargets {
		q.hub.metrics.lastUse.WithLabelValues(q.Grant, q.Account, q.Target).SetToCurrentTime()
	}
}

func (q *request) recordRefusal(refused *refusal) {
	q.count(refused.result)
	if refused != logStalled && refused != tooManyRefused {
		q.log("refused", refused.result, refused.reason)
	}
}

func (q *request) count(r result) {
	q.hub.metrics.requests.WithLabelValues(q.route, q.Caller, q.Target, q.Account, r.name).Inc()
}

// log writes all that is known of the request, and reports whether the line is out.
// Only the line with a result is the audit line.
func (q *request) log(message string, r result, reason string) bool {
	fields := []any{"audit", r.name != "", "request_id", q.id}
	add := func(name, value string) {
		const longest = 600
		if value != "" {
			fields = append(fields, name, value[:min(len(value), longest)])
		}
	}
	add("result", r.name)
	add("route", q.route)
	add("caller", q.Caller)
	add("subject", q.Subject)
	add("target", q.Target)
	add("account", q.Account)
	add("grant", q.Grant)
	add("jti", q.token.Claims.ID)
	add("reason", reason)
	add("unmet", strings.Join(q.Unmet, ","))
	add("remote", q.r.RemoteAddr)
	if q.route == routeProxy && q.isKnown {
		add("method", q.r.Method)
		add("path", text.Safe(q.r.URL.EscapedPath(), q.callersToken))
	}
	if q.status != 0 {
		fields = append(fields, "status", q.status)
	}
	for _, claim := range auditedClaims {
		add(claim, q.Claims.One(claim))
	}
	isStalled := q.hub.LogOutput.IsStalled()
	return q.hub.logAlways(message, fields...) == nil && !isStalled && q.hub.LogOutput.Sync(process.StallLimit)
}
