package exchange

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/transport"
)

const maxReplySize = 1 << 20

var errReplyTooLarge = errors.New("its reply is larger than the limit of 1 MiB")

// A response is one whole, bounded HTTP reply. As a RoundTripper it fills itself
// in, which shows us the headers that x/oauth2 keeps to itself.
type response struct {
	transport      http.RoundTripper
	sent, received time.Time
	status         int
	header         http.Header
	body           []byte
}

func (r *response) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Set("Accept", "application/json")
	request.Header.Set("User-Agent", "tokenbroker")
	r.sent = time.Now()
	reply, err := r.transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	r.received = time.Now()
	body, err := io.ReadAll(io.LimitReader(reply.Body, maxReplySize+1))
	if err != nil {
		return nil, fmt.Errorf("its reply broke off: %w", err)
	}
	if len(body) > maxReplySize {
		return nil, errReplyTooLarge
	}
	r.status, r.header, r.body = reply.StatusCode, reply.Header, body
	whole := *reply
	whole.Body = io.NopCloser(bytes.NewReader(body))
	return &whole, nil
}

// get fetches a public document. The request holds no credential, so unlike the
// exchange it may follow a redirect.
func (c *Client) get(ctx context.Context, url string) (*response, *Error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, c.unreachable(err)
	}
	r := &response{transport: c.config.Transport}
	reply, err := (&http.Client{Transport: r, CheckRedirect: withinOrigin}).Do(request)
	if err != nil {
		return nil, c.unreachable(err)
	}
	_ = reply.Body.Close()
	return r, nil
}

// withinOrigin stops at a redirect to another server, which the settings have
// not named and which would get to say where the subject token goes.
func withinOrigin(next *http.Request, earlier []*http.Request) error {
	const maxRedirects = 5
	if len(earlier) > maxRedirects || origin(next.URL) != origin(earlier[0].URL) {
		return http.ErrUseLastResponse
	}
	return nil
}

func origin(u *url.URL) string {
	return u.Scheme + "://" + strings.TrimSuffix(strings.ToLower(u.Host), ":443")
}

func (c *Client) unreachable(err error) *Error {
	cause, hint := transport.Explain(err, "issuer_ca_file")
	return &Error{
		Code:    IssuerUnavailable,
		Message: fmt.Sprintf("cannot reach %s at %s: %s", c.name(), c.config.IssuerURL, cause),
		Hint:    hint,
	}
}

// unexpected is for a reply that says nothing we can use. The body is never
// shown: an error page may echo the request.
func (c *Client) unexpected(step string, r *response) *Error {
	const serverHint = "look at the log of the issuer and of any proxy in front of it; tokenbroker keeps retrying"
	answer := fmt.Sprintf("%s answered the %s with HTTP %d", c.name(), step, r.status)
	switch {
	case r.status == http.StatusOK:
		return r.fail(IssuerUnavailable, answer+" and a body that is not the expected JSON",
			"check that issuer_url names the issuer itself, with no login page in front of it")
	case r.status >= 300 && r.status < 400:
		return r.fail(IssuerUnavailable, answer+", a redirect that is not followed",
			"set issuer_url to the issuer's own address: only public documents may be redirected, and only within its origin")
	case r.isOutage():
		return r.fail(IssuerUnavailable, answer, serverHint)
	}
	return r.fail(IssuerUnavailable, answer, "check issuer_url; then "+serverHint)
}

func (r *response) isOutage() bool { return r.status == http.StatusTooManyRequests || r.status >= 500 }

func (r *response) fail(code Code, message, hint string) *Error {
	return &Error{Code: code, Message: message, Hint: hint, OperationID: r.operationID(), RetryAfter: r.retryAfter()}
}

func (r *response) operationID() string   { return r.shortHeader("X-Kanidm-Opid") }
func (r *response) kanidmVersion() string { return r.shortHeader("X-Kanidm-Version") }

// shortHeader returns a header only if it is no more than an ID or a version.
func (r *response) shortHeader(name string) string {
	const uuidLength = 36
	value := r.header.Get(name)
	if len(value) > uuidLength || strings.Trim(value, "abcdefghijklmnopqrstuvwxyz0123456789.-+") != "" {
		return ""
	}
	return value
}

// issuerNow is the issuer's clock when it replied, or ours if it did not say.
func (r *response) issuerNow() time.Time {
	if date, err := http.ParseTime(r.header.Get("Date")); err == nil {
		return date
	}
	return r.received
}

func (r *response) clockSkew() time.Duration {
	// Date is cut to the second, so less than two says nothing.
	if skew := r.issuerNow().Sub(r.received); skew.Abs() >= 2*time.Second {
		return skew.Round(time.Second)
	}
	return 0
}

// retryAfter reads both forms of RFC 9110, section 10.2.3.
func (r *response) retryAfter() time.Duration {
	value := r.header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 31); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if date, err := http.ParseTime(value); err == nil {
		return max(date.Sub(r.issuerNow()), 0)
	}
	return 0
}
