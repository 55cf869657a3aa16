package hub

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/hub/callers"
	"github.com/tokenbroker/tokenbroker/internal/hubwire"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// answerLimit leaves a caller's broker time to show the cause within its own 10 s.
const answerLimit = 8 * time.Second

// A result is how a request ended, in the audit log and the metrics.
type result string

const (
	granted           result = "granted"
	denied            result = "denied"
	unverified        result = "unverified"
	throttled         result = "throttled"
	badRequest        result = "bad_request"
	callerUnavailable result = "caller_unavailable"
	targetUnavailable result = "target_unavailable"
)

// A visit is one request that needs a grant. It keeps the state in which it
// began, so that a reload never mixes old grants with new targets.
type visit struct {
	*state
	hub       *Hub
	w         http.ResponseWriter
	r         *http.Request
	id, route string

	// The rest is filled in as it becomes known.
	identity callers.Identity
	// granted is every target of a verified caller.
	granted            []string
	target, grant, jti string

	// These are for a request to the proxy alone. end breaks it off.
	end context.CancelCauseFunc
}

func (h *Hub) newVisit(w http.ResponseWriter, r *http.Request, route string) *visit {
	v := &visit{state: h.state.Load(), hub: h, w: w, r: r, id: rand.Text(), route: route}
	w.Header().Set("X-Request-Id", v.id)
	return v
}

// A refusal keeps what the caller is told apart from what the log is told.
type refusal struct {
	result result
	// code is the error of RFC 6749, section 5.2.
	code            string
	message, reason string
	cause           *client.Error
}

func malformed(code, message string) *refusal {
	return &refusal{result: badRequest, code: code, message: message, reason: message}
}

// deny says the same whether the target is unknown, not granted or of the wrong sort.
func deny(reason string) *refusal {
	return &refusal{result: denied, code: "invalid_target", message: "the hub does not grant this to the caller", reason: reason}
}

func unavailable(result result, message string) *refusal {
	return &refusal{result: result, code: "temporarily_unavailable", message: message, reason: message}
}

func (r *refusal) isOutage() bool {
	return r.result == callerUnavailable || r.result == targetUnavailable
}

// verify finds out who is calling.
func (v *visit) verify(ctx context.Context, token string) *refusal {
	targetsOf := func(id callers.Identity) []string { return v.config.Hub.Policy.Targets(id.Caller, id.Claims) }
	var err error
	v.identity, err = v.verifier.Verify(ctx, token, func(id callers.Identity) bool { return len(targetsOf(id)) > 0 })
	switch {
	case errors.Is(err, callers.ErrRefused):
		return &refusal{result: unverified, code: "invalid_request", message: "the hub does not accept the caller's token", reason: err.Error()}
	case err != nil:
		// Anyone can get this far, and the cause names the servers and files behind the hub.
		refused := unavailable(callerUnavailable, "the hub cannot check the caller's token")
		refused.reason += ": " + text.Safe(err.Error())
		return refused
	}
	v.granted = targetsOf(v.identity)
	return nil
}

// authorize verifies the caller, and finds its grant for the target.
func (v *visit) authorize(ctx context.Context, token, target string) *refusal {
	_, exists := v.targets.byName[target]
	if exists {
		v.target = target // Any other name is the caller's text, and no label for a metric.
	}
	if refused := v.verify(ctx, token); refused != nil {
		return refused
	}
	if !exists {
		return deny("no target is named " + text.Quoted(target))
	}
	if v.grant = v.config.Hub.Policy.Decide(v.identity.Caller, v.identity.Claims, target).Grant; v.grant == "" {
		return deny("no grant gives the target to these claims")
	}
	return nil
}

// recordRefusal returns the refusal to send. Strangers may be countless, so past
// a limit theirs are counted and not logged. A caller with a grant never is one.
func (v *visit) recordRefusal(refused *refusal) *refusal {
	// Anyone can hang up during a wait, so that must not count as an outage.
	if refused.isOutage() && v.r.Context().Err() != nil {
		refused = malformed("invalid_request", "the caller hung up")
	}
	limit := v.hub.unverifiedRefusals
	// A subject means a good signature, as on the token of a deleted pod.
	if refused.result == denied || v.identity.Subject != "" {
		limit = v.hub.ungrantedRefusals
	}
	if len(v.granted) == 0 && !limit.Allow() {
		v.w.Header().Set("Retry-After", "1")
		v.count(throttled)
		return unavailable(throttled, "the hub is refusing too many callers to log this one")
	}
	v.record("refused", refused.result, refused.reason)
	return refused
}

func (v *visit) count(result result) {
	v.hub.metrics.requests.WithLabelValues(v.route, v.identity.Caller, v.target, string(result)).Inc()
}

// auditedClaims say which pod or job called. No other claim is logged.
var auditedClaims = []string{"pod", "repository", "repository_id", "project_path", "ref", "event_name", "run_id", "job_id", "actor"}

// record counts the request and writes its audit line, whatever the log's level.
func (v *visit) record(message string, result result, reason string) {
	v.count(result)
	line := slog.NewRecord(time.Now(), slog.LevelInfo, message, 0)
	line.AddAttrs(slog.Bool("audit", true))
	add := func(name, value string) {
		const longest = 600
		if value != "" {
			line.AddAttrs(slog.String(name, value[:min(len(value), longest)]))
		}
	}
	add("request_id", v.id)
	add("route", v.route)
	add("result", string(result))
	add("caller", v.identity.Caller)
	add("subject", v.identity.Subject)
	add("target", v.target)
	add("grant", v.grant)
	add("jti", v.jti)
	add("reason", reason)
	add("remote", v.r.RemoteAddr)
	if v.route == routeProxy && len(v.granted) > 0 {
		add("method", v.r.Method)
	}
	for _, claim := range auditedClaims {
		add(claim, v.identity.Claims.One(claim))
	}
	_ = v.hub.Log.Handler().Handle(v.r.Context(), line)
}

// description is all that the caller learns of a refusal.
func (v *visit) description(refused *refusal) string {
	return refused.message + " (request " + v.id + ")"
}

// refuse records a refusal and answers with it.
func (v *visit) refuse(refused *refusal) {
	refused = v.recordRefusal(refused)
	status, code := http.StatusBadRequest, refused.code
	switch {
	case refused.result == throttled:
		status = http.StatusTooManyRequests
	case refused.isOutage():
		status = http.StatusServiceUnavailable
	case v.route == routeToken: // RFC 8693, section 2.2.2, wants 400 for the rest.
	case refused.result == unverified:
		status, code = http.StatusUnauthorized, "invalid_token"
		v.w.Header().Set("WWW-Authenticate", `Bearer realm="tokenbroker"`)
	case refused.result == denied:
		status, code = http.StatusForbidden, "access_denied"
	}
	writeJSON(v.w, status, hubwire.Refusal{Error: code, Description: v.description(refused), RequestID: v.id, Cause: refused.cause})
}

func writeJSON[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}
