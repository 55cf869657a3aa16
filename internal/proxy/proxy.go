// Package proxy puts a target's current credential on each request from a
// caller, which itself holds only something that is worthless at the service.
package proxy

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/listen"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// Config sets up the proxy of one target.
type Config struct {
	Target config.Target
	// URL is where callers reach the proxy. Redirects are rewritten to lead there.
	URL string
	// Authenticate returns nil for a caller who may use the proxy.
	Authenticate func(*http.Request) *Refusal
	// Credential returns the current credential, or why there is none.
	Credential func(context.Context) (exchange.Token, error)
	// Rejected hears of each credential that the upstream refused.
	Rejected func(exchange.Token)
	// Count hears of each request's status.
	Count func(status int)
	Log   *slog.Logger
}

// A Proxy is a handler that leads to one fixed upstream.
type Proxy struct {
	config   Config
	upstream *url.URL
	errorLog *log.Logger
	// Argo CD prefers HTTP/1.1 when offered both, so gRPC needs a transport that
	// offers only HTTP/2. Everything else, upgrades included, needs HTTP/1.1.
	http1, http2 *transport.Pool
}

// New does no I/O. The caller must Close the Proxy.
func New(c Config) (*Proxy, error) {
	upstream, err := url.Parse(c.Target.URL)
	if err != nil {
		return nil, err
	}
	p := &Proxy{config: c, upstream: upstream, errorLog: listen.DebugLog(c.Log)}
	p.http1 = transport.NewPool(c.Target.Route, func(t *http.Transport) { t.IdleConnTimeout = 30 * time.Second })
	p.http2 = transport.NewPool(c.Target.Route, func(t *http.Transport) {
		t.IdleConnTimeout, t.Protocols = 30*time.Second, new(http.Protocols)
		t.Protocols.SetHTTP2(true)
		t.Protocols.SetUnencryptedHTTP2(true)
		// Finds a dead connection, but not so often that a gRPC server takes offence.
		t.HTTP2 = &http.HTTP2Config{SendPingTimeout: 5*time.Minute + 10*time.Second}
	})
	return p, nil
}

// Close drops the idle connections to the upstream.
func (p *Proxy) Close() {
	p.http1.CloseIdleConnections()
	p.http2.CloseIdleConnections()
}

func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if refusal := p.guard(r); refusal != nil {
		p.refuse(w, r, refusal)
		return
	}
	token, err := p.config.Credential(r.Context())
	if err != nil {
		p.refuse(w, r, noCredential(err))
		return
	}
	call := &call{Proxy: p, token: token}
	// FlushInterval stays 0. Streams are flushed anyway, and -1 would split a
	// trailers-only gRPC reply in two, which turns NotFound into Internal.
	reverse := httputil.ReverseProxy{
		Rewrite: call.rewrite, ModifyResponse: call.inspect, ErrorHandler: call.fail,
		Transport: p.http1, BufferPool: buffers, ErrorLog: p.errorLog,
	}
	if isGRPC(r.Header) && !isGRPCWeb(r.Header) {
		reverse.Transport = p.http2
	}
	// Otherwise an HTTP/1.1 reply that starts early takes the rest of the upload from the transport.
	_ = http.NewResponseController(w).EnableFullDuplex()
	reverse.ServeHTTP(w, r)
}

// A call is one request on its way through.
type call struct {
	*Proxy
	token   exchange.Token
	secrets secrets
	// uploading is true until the end of an HTTP/1.1 request's body.
	uploading atomic.Bool
}

// closeIfUploading ends the connection with this reply. In full duplex, net/http
// cannot reuse one whose request was left unread.
func (c *call) closeIfUploading(header http.Header) {
	if c.uploading.Load() {
		header.Set("Connection", "close")
	}
}

func (c *call) rewrite(r *httputil.ProxyRequest) {
	r.SetURL(c.upstream)
	if r.Out.Body != nil && r.In.ProtoMajor == 1 {
		c.uploading.Store(true)
		r.Out.Body = &endWatcher{r.Out.Body, func() { c.uploading.Store(false) }}
	}
	// A session cookie would be a second credential, and one that works elsewhere.
	r.Out.Header.Del("Cookie")
	// The transport then asks for gzip itself and undoes it, so replies can be masked.
	r.Out.Header.Del("Accept-Encoding")
	c.config.Target.Provider.Authorize(r.Out, c.token.Value.Reveal())
	c.secrets = secretsOf(c.token.Value.Reveal(), r.Out.Header.Get("Authorization"))
}

func (c *call) fail(w http.ResponseWriter, r *http.Request, err error) {
	if r.Context().Err() != nil {
		return
	}
	cause, hint := transport.Explain(err, "ca_file")
	message := fmt.Sprintf("cannot reach %s for target %s: %s", c.upstream, c.config.Target.Name, text.Safe(cause, c.token.Value.Reveal()))
	c.closeIfUploading(w.Header())
	c.refuse(w, r, &Refusal{http.StatusBadGateway, grpcUnavailable, "upstream_unavailable", message, hint})
}

type bufferPool struct{ sync.Pool }

const bufferSize = 32 << 10

var buffers = new(bufferPool)

func (b *bufferPool) Get() []byte {
	if buffer, ok := b.Pool.Get().(*[bufferSize]byte); ok {
		return buffer[:]
	}
	return make([]byte, bufferSize)
}

func (b *bufferPool) Put(buffer []byte) { b.Pool.Put((*[bufferSize]byte)(buffer)) }
