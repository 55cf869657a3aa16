package hub

import (
	"net/http"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/listen"
	"github.com/tokenbroker/tokenbroker/internal/process"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// longestValue keeps a caller from filling the log.
const longestValue = 600

// auditedClaims say which pod or job called. No other claim is logged.
var auditedClaims = []string{
	"pod", "repository", "repository_id", "project_path", "ref", "event_name", "run_id", "job_id", "actor",
}

// logTooSlow follows a line that was still waiting when the caller had to be answered. That
// line is written once the log drains, and this refusal's then says that nothing was given.
var logTooSlow = logUnavailable.saying(logStalled.message)

// answer sends a reply once its audit line is out.
func answer(q *request, reply any) *refusal {
	if !q.log("granted", granted, "") {
		return logTooSlow
	}
	q.count(granted)
	listen.WriteJSON(q.w, http.StatusOK, reply)
	return nil
}

func (q *request) recordRefusal(refused *refusal) {
	q.count(refused.result)
	if refused != logStalled && refused != tooManyRefused {
		q.log("refused", refused.result, refused.reason)
	}
}

func (q *request) count(r result) {
	q.hub.metrics.requests.WithLabelValues(q.route, q.Caller, q.Target, q.Account, r.name).Inc()
	if r == granted && q.route != routeTargets {
		q.hub.metrics.lastUse.WithLabelValues(q.Grant, q.Account, q.Target).SetToCurrentTime()
	}
}

// log writes all that is known of the request, and reports whether the line is out.
// Only the line with a result is the audit line.
func (q *request) log(message string, r result, reason string) bool {
	known := []string{
		"request_id", q.id, "result", r.name, "route", q.route, "caller", q.Caller, "subject", q.Subject,
		"target", q.Target, "account", q.Account, "grant", q.Grant, "jti", q.token.Claims.ID,
		"reason", reason, "unmet", strings.Join(q.Unmet, ","), "remote", q.r.RemoteAddr,
	}
	for _, claim := range auditedClaims {
		known = append(known, claim, q.Claims.One(claim))
	}
	if q.route == routeProxy && q.isKnown {
		known = append(known, "method", q.r.Method, "path", text.Safe(q.r.URL.EscapedPath(), q.callersToken))
	}
	fields := []any{"audit", r.name != ""}
	for pair := range slices.Chunk(known, 2) {
		if name, value := pair[0], pair[1]; value != "" {
			fields = append(fields, name, value[:min(len(value), longestValue)])
		}
	}
	if q.status != 0 {
		fields = append(fields, "status", q.status)
	}
	isStalled := q.hub.LogOutput.IsStalled()
	return q.hub.logAlways(message, fields...) == nil && !isStalled && q.hub.LogOutput.Sync(process.StallLimit)
}
