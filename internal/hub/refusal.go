package hub

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hubwire"
	"github.com/tokenbroker/tokenbroker/internal/listen"
	"github.com/tokenbroker/tokenbroker/internal/proxy"
)

// A result is how a request ended.
type result struct {
	// name is for the audit log and the metrics.
	name string
	// code is the error of RFC 6749, section 5.2.
	code   string
	status int
}

const tryLater = "temporarily_unavailable"

var (
	granted           = result{name: "granted"}
	badRequest        = result{"bad_request", "invalid_request", http.StatusBadRequest}
	badTarget         = result{"bad_request", "invalid_target", http.StatusBadRequest}
	badGrantType      = result{"bad_request", "unsupported_grant_type", http.StatusBadRequest}
	unverified        = result{"unverified", "invalid_request", http.StatusUnauthorized}
	denied            = result{"denied", "invalid_target", http.StatusForbidden}
	throttled         = result{"throttled", tryLater, http.StatusTooManyRequests}
	limited           = result{"limited", tryLater, http.StatusServiceUnavailable}
	logUnavailable    = result{"log_unavailable", tryLater, http.StatusServiceUnavailable}
	callerUnavailable = result{"caller_unavailable", tryLater, http.StatusServiceUnavailable}
	targetUnavailable = result{"target_unavailable", tryLater, http.StatusServiceUnavailable}
)

// A refusal keeps the message for the caller apart from the reason for the log.
type refusal struct {
	result
	message, reason string
	// cause is why the hub has no token for a target that the caller was granted.
	cause *fault.Error
}

// These two have no audit line.
var (
	logStalled     = logUnavailable.saying("the hub's log is not being written, so it gives out nothing")
	tooManyRefused = throttled.saying("the hub is refusing too many callers to log this one")
)

func (r result) because(message, reason string) *refusal {
	return &refusal{result: r, message: message, reason: reason}
}

func (r result) saying(message string) *refusal { return r.because(message, message) }

// deny says the same whether the target is unknown, not granted or of the wrong sort.
func deny(reason string) *refusal {
	return denied.because("the hub does not grant this to the caller", reason)
}

// screen returns the refusal to send. Strangers may be countless, so past a limit
// theirs are counted and not logged. A caller with a grant never is one.
func (q *request) screen(refused *refusal) *refusal {
	// Anyone can hang up during a wait, so that must not count as an outage.
	if (refused.result == callerUnavailable || refused.result == targetUnavailable) && q.r.Context().Err() != nil {
		refused = badRequest.saying("the caller hung up")
	}
	limit := q.hub.unverified
	// A subject means a good signature, as on the token of a deleted pod.
	if refused.result == denied || q.Subject != "" {
		limit = q.hub.ungranted
	}
	if refused != logStalled && !q.isKnown && !limit.Allow() {
		return tooManyRefused
	}
	return refused
}

// refuse records a refusal, and answers with it as OAuth does, or as the tools of a proxied service expect.
func (q *request) refuse(refused *refusal) {
	refused = q.screen(refused)
	// RFC 6749 allows no quotation mark or backslash in a description.
	description := plainQuotes.Replace(refused.message) + " (request " + q.id + ")"
	if refused.result == unverified && q.route != routeToken {
		// RFC 6750, section 3.1, names an error only if a token was sent.
		challenge := `Bearer realm="tokenbroker"`
		if q.callersToken != "" {
			challenge += `, error="invalid_token"`
		}
		q.w.Header().Set("WWW-Authenticate", challenge)
	}
	if q.service != nil {
		code := cmp.Or(proxyCodes[refused.result], proxy.Busy)
		own := fault.New(code, description, "the hub's log has the reason, under that request ID")
		q.noteStatus(q.service.Refuse(q.w, q.r, cmp.Or(refused.cause, own)))
		q.recordRefusal(refused)
		return
	}
	q.recordRefusal(refused)
	status, code := refused.status, refused.code
	switch {
	case code == tryLater:
		q.w.Header().Set("Retry-After", "1")
	case q.route == routeToken:
		status = http.StatusBadRequest // RFC 8693, section 2.2.2.
	case refused.result == unverified:
		code = "invalid_token"
	case refused.result == denied:
		code = "access_denied"
	}
	listen.WriteJSON(q.w, status, hubwire.Refusal{
		Error: code, Description: description, RequestID: q.id, Cause: refused.cause,
	})
}

var proxyCodes = map[result]fault.Code{unverified: proxy.InvalidKey, denied: proxy.Forbidden}

var plainQuotes = strings.NewReplacer(`"`, "'", `\`, "/")
