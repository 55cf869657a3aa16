package transport

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/fault"
)

// A Reply is one whole HTTP reply. Its body is never shown to a user, since an error page may echo the request.
type Reply struct {
	Status int
	Header http.Header
	Body   []byte
	// Sent is when the request left, and Received when the reply began.
	Sent, Received time.Time
	server         string
}

// IsOutage reports whether the same request may succeed later.
func (r *Reply) IsOutage() bool { return r.Status == http.StatusTooManyRequests || r.Status >= 500 }

// Decode reports whether the reply is a success whose JSON fits into the value.
func (r *Reply) Decode(into any) bool {
	return r.Status/100 == 2 && json.Unmarshal(r.Body, into) == nil
}

// Fail is a failure that this reply has caused.
func (r *Reply) Fail(code fault.Code, message, hint string) *fault.Error {
	return &fault.Error{
		Code: code, Message: message, Hint: hint,
		OperationID: r.OperationID(), RetryAfter: r.RetryAfter(),
	}
}

// Unexpected is the failure for a reply that says nothing of use.
func (r *Reply) Unexpected() *fault.Error {
	message := fmt.Sprintf("%s answered with HTTP %d", r.server, r.Status)
	hint := "look at its log, and at that of any proxy in front of it; check issuer_url, " +
		"or whichever setting has its address; tokenbroker keeps retrying"
	switch r.Status / 100 {
	case 2:
		message += " and a body that is not the expected JSON"
		hint = "check that its address names the server itself, with no login page in front of it"
	case 3:
		message += ", a redirect that is not followed"
		hint = "use the server's own address: only public documents may be redirected, and only within their origin"
	}
	return r.Fail(fault.IssuerUnavailable, message, hint)
}

// OperationID finds the request in Kanidm's log.
func (r *Reply) OperationID() string { return r.shortHeader("X-Kanidm-Opid") }

// KanidmVersion is empty for any other server.
func (r *Reply) KanidmVersion() string { return r.shortHeader("X-Kanidm-Version") }

// shortHeader returns a header only if it is no more than an ID or a version.
func (r *Reply) shortHeader(name string) string {
	const uuidLength = 36
	value := r.Header.Get(name)
	if len(value) > uuidLength || strings.Trim(value, "abcdefghijklmnopqrstuvwxyz0123456789.-+") != "" {
		return ""
	}
	return value
}

// ServerTime is the server's clock when it replied, or ours if it did not say.
func (r *Reply) ServerTime() time.Time {
	if date, err := http.ParseTime(r.Header.Get("Date")); err == nil {
		return date
	}
	return r.Received
}

// ClockSkew is how far the server's clock is ahead of the local one.
func (r *Reply) ClockSkew() time.Duration {
	// Date is cut to the second, so less than two says nothing.
	if skew := r.ServerTime().Sub(r.Received); skew.Abs() >= 2*time.Second {
		return skew.Round(time.Second)
	}
	return 0
}

// RetryAfter reads both forms of RFC 9110, section 10.2.3.
func (r *Reply) RetryAfter() time.Duration {
	value := r.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 31); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if date, err := http.ParseTime(value); err == nil {
		return max(date.Sub(r.ServerTime()), 0)
	}
	return 0
}

// Seconds reads a length of time that a server has named. It is bounded, so that no sum of times overflows.
func Seconds(n int64) time.Duration {
	return time.Duration(min(max(n, 0), math.MaxInt32)) * time.Second
}
