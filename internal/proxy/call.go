package proxy

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// maxKeptBody is the largest body that the proxy holds in memory, to check it or to send it twice.
const maxKeptBody = 64 << 10

// A call is one request on its way through. It stands on both sides of the
// ReverseProxy: as its transport, and as the writer of its reply.
type call struct {
	*Proxy
	http.ResponseWriter
	caller    Caller
	request   *http.Request
	transport http.RoundTripper
	token     exchange.Token
	secrets   secrets
	// kept is the request's body, if the proxy has all of it.
	kept []byte
	// uploading is true until the end of an HTTP/1.1 request's body.
	uploading atomic.Bool
	// reported keeps OnReply to one call, since an upgrade can still fail after its reply.
	reported sync.Once
}

// prepare does all that comes before anything is sent.
func (c *call) prepare() (err error) {
	r := c.request
	if refusal := c.check(r); refusal != nil {
		return refusal
	}
	isForm := c.provider.ServesGit(c.spec.URL) && hasType(r.Header, "x-www-form-urlencoded")
	if (isForm || c.isRelayed()) && r.ContentLength > 0 && r.ContentLength <= maxKeptBody {
		if c.kept, err = io.ReadAll(r.Body); err != nil {
			return fault.Usage("the request's body broke off", "send it again")
		}
	}
	if isForm && (int64(len(c.kept)) != r.ContentLength || namesAnotherUser(string(c.kept))) {
		return fault.New(Forbidden, "the form is too long to check, or has sudo or a token in it",
			"leave those out, and send JSON for a body of over 64 KiB")
	}
	return c.takeToken()
}

// takeToken gets the current credential. Replies are searched for it, and for any that the call has used before.
func (c *call) takeToken() (err error) {
	c.token, err = c.caller.Tokens.Token(c.request.Context(), c.caller.ID)
	c.secrets = append(c.secrets, secretsOf(c.token.Value.Reveal())...)
	return err
}

// isRelayed reports whether the next stop is a hub's proxy.
func (c *call) isRelayed() bool { return c.spec.Credential.Kind == target.Relayed }

func (c *call) rewrite(r *httputil.ProxyRequest) {
	if r.In.URL.RawPath != "" && r.In.URL.RawPath != r.In.URL.EscapedPath() {
		r.Out.URL.RawPath = escapeSegments(r.In.URL.RawPath)
	}
	r.SetURL(c.upstream)
	// ReverseProxy drops the parameters that Go cannot parse, but the service may well read them.
	r.Out.URL.RawQuery = r.In.URL.RawQuery
	if c.provider.ServesGit(c.spec.URL) && !c.isRelayed() && hasType(r.In.Header, "multipart/form-data") {
		// An upload is too large to check. A forge prefers these empty values to the fields in it.
		r.Out.URL.RawQuery += "&sudo=&token=&access_token="
	}
	if c.kept != nil {
		r.Out.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(c.kept)), nil }
	} else if r.Out.Body != nil && r.In.ProtoMajor == 1 {
		c.uploading.Store(true)
		r.Out.Body = &watcher{r.Out.Body, func(_ []byte, isLast bool) {
			if isLast {
				c.uploading.Store(false)
			}
		}}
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

// fail answers when there is no reply to pass on.
func (c *call) fail(w http.ResponseWriter, r *http.Request, err error) {
	c.closeIfUploading(w.Header())
	refusal, isOwn := errors.AsType[*fault.Error](err)
	switch {
	case r.Context().Err() != nil:
		refusal = fault.New(cancelled, "the request was cancelled", "")
	case isOwn:
	// HTTP/2 servers state their limit beforehand, and net/http has no name for this error.
	case strings.Contains(err.Error(), "header list larger than") && c.hasLargeToken():
		refusal = c.explainLargeToken()
	default:
		cause, hint := transport.Explain(err, "ca_file")
		message := fmt.Sprintf("cannot reach %s for target %s: %s", c.upstream, c.spec.Name, cause)
		refusal = fault.New(badGateway, message, hint).Without(c.token.Value.Reveal())
	}
	c.refuse(refusal)
}

func (c *call) report(status int, cause *fault.Error) {
	c.reported.Do(func() { c.caller.OnReply(status, cause) })
}

func (c *call) refuse(refusal *fault.Error) {
	c.report(answerFor(refusal).status, refusal)
	c.writeRefusal(c, c.request, refusal)
}

func (c *call) hasLargeToken() bool { return len(c.token.Value.Reveal()) >= transport.LargeToken }

// explainLargeToken explains a 431, which makes no sense to a caller who sent a short key.
func (c *call) explainLargeToken() *fault.Error {
	cause, hint := transport.ExplainLargeToken(len(c.token.Value.Reveal()))
	return fault.New(tokenTooLarge, "target "+c.spec.Name+": "+cause, hint)
}
