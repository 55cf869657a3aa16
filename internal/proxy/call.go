package proxy

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// A call is one request on its way through. It stands on both sides of the
// ReverseProxy: as its transport, and as the writer of its reply.
type call struct {
	*Proxy
	http.ResponseWriter
	request   *http.Request
	transport http.RoundTripper
	token     exchange.Token
	secrets   secrets
	// uploading is true until the end of an HTTP/1.1 request's body.
	uploading atomic.Bool
}

func (c *call) rewrite(r *httputil.ProxyRequest) {
	if r.In.URL.RawPath != "" && r.In.URL.RawPath != r.In.URL.EscapedPath() {
		r.Out.URL.RawPath = escapeSegments(r.In.URL.RawPath)
	}
	r.SetURL(c.upstream)
	// ReverseProxy drops the parameters that Go cannot parse. The proxy reads none, so all may pass.
	r.Out.URL.RawQuery = r.In.URL.RawQuery
	if r.Out.Body != nil && r.In.ProtoMajor == 1 {
		c.uploading.Store(true)
		r.Out.Body = &endWatcher{r.Out.Body, func() { c.uploading.Store(false) }}
	}
	header := r.Out.Header
	// A session cookie would be a second credential, and one that works elsewhere.
	header.Del("Cookie")
	// The transport then asks for gzip itself and undoes it, so replies can be masked.
	header.Del("Accept-Encoding")
	// WebSocket clients name the address that they dial as their origin.
	if _, host, _ := strings.Cut(header.Get("Origin"), "://"); host != "" && host == r.In.Host {
		header.Set("Origin", c.upstream.Scheme+"://"+c.upstream.Host)
	}
	c.config.Target.Authorize(r.Out, c.token.Value.Reveal())
}

// escapeSegments mends a path that holds a bare character such as |. net/url
// would spell all of it anew, and so turn each %2F into a slash.
func escapeSegments(path string) string {
	segments := strings.Split(path, "/")
	for i, segment := range segments {
		segments[i] = url.PathEscape(unescape(segment))
	}
	return strings.Join(segments, "/")
}

// RoundTrip sends a refused request once more if there is another credential to
// try. One with a body is never sent again, since the proxy keeps no copy.
func (c *call) RoundTrip(r *http.Request) (*http.Response, error) {
	reply, err := c.transport.RoundTrip(r)
	if err != nil || reply.StatusCode != http.StatusUnauthorized || r.Body != nil || c.config.Replacement == nil {
		return reply, err
	}
	token, err := c.config.Replacement(r.Context(), c.token)
	if err != nil || token.Value.Reveal() == c.token.Value.Reveal() {
		return reply, nil
	}
	_ = reply.Body.Close()
	c.token, c.secrets = token, slices.Concat(c.secrets, c.secretsFor(token))
	r = r.Clone(r.Context())
	c.config.Target.Authorize(r, token.Value.Reveal())
	return c.transport.RoundTrip(r)
}

// WriteHeader inspects interim replies such as 103, which ReverseProxy passes on unseen.
func (c *call) WriteHeader(status int) {
	if status < http.StatusOK {
		c.Header().Del("Set-Cookie")
		c.secrets.maskHeader(c.Header())
	}
	c.ResponseWriter.WriteHeader(status)
}

// Unwrap lets http.ResponseController flush and hijack.
func (c *call) Unwrap() http.ResponseWriter { return c.ResponseWriter }

// closeIfUploading ends the connection with this reply. In full duplex, net/http
// cannot reuse one whose request was left unread.
func (c *call) closeIfUploading(header http.Header) {
	if c.uploading.Load() {
		header.Set("Connection", "close")
	}
}

// A refusedReply takes the place of a reply that the proxy does not pass on.
type refusedReply struct{ *Refusal }

func (r *refusedReply) Error() string { return r.message }

func (c *call) fail(w http.ResponseWriter, r *http.Request, err error) {
	if r.Context().Err() != nil {
		return
	}
	c.closeIfUploading(w.Header())
	if refused, ok := errors.AsType[*refusedReply](err); ok {
		c.refuse(w, r, refused.Refusal)
		return
	}
	// HTTP/2 servers state their limit beforehand, and net/http has no name for this error.
	if strings.Contains(err.Error(), "header list larger than") && c.hasLargeToken() {
		c.refuse(w, r, c.tokenTooLarge())
		return
	}
	cause, hint := transport.Explain(err, "ca_file")
	c.refuse(w, r, badGateway(fmt.Sprintf("cannot reach %s for target %s: %s", c.upstream, c.config.Target.Name, text.Safe(cause, c.token.Value.Reveal())), hint))
}

func (c *call) hasLargeToken() bool { return len(c.token.Value.Reveal()) >= transport.LargeToken }

// tokenTooLarge explains a 431, which makes no sense to a caller who sent a short key.
func (c *call) tokenTooLarge() *Refusal {
	cause, hint := transport.ExplainLargeToken(len(c.token.Value.Reveal()))
	return &Refusal{http.StatusRequestHeaderFieldsTooLarge, grpcResourceExhausted, "token_too_large", "target " + c.config.Target.Name + ": " + cause, hint}
}
