// Package proxy puts a target's current credential on each request from a
// caller, which itself holds only something that is worthless at the service.
package proxy

import (
	"context"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/listen"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// Config sets up the proxy of one target.
type Config struct {
	Target target.Spec
	// URL is where callers reach the proxy. It may have a path, which the host strips
	// from requests. Redirects, links and LFS transfers are rewritten to lead there.
	URL string
	// Authenticate returns nil for a caller who may use the proxy.
	Authenticate func(*http.Request) *Refusal
	// Credential returns the current credential, or why there is none.
	Credential func(context.Context) (exchange.Token, error)
	// Rejected hears of each credential that the upstream refused.
	Rejected func(exchange.Token)
	// Replacement, if set, waits for the credential that follows a refused one. It
	// returns the same one if no other is on its way.
	Replacement func(ctx context.Context, refused exchange.Token) (exchange.Token, error)
	Limit       *Limit
	// Count hears of each request's status.
	Count func(status int)
	Log   *slog.Logger
}

// A Proxy is a handler that leads to one fixed upstream.
type Proxy struct {
	config       Config
	upstream     *url.URL
	http1, http2 *transport.Pool
	heartbeat    heartbeat
	// latest saves working out a credential's forms for each request.
	latest atomic.Pointer[knownSecrets]
}

type knownSecrets struct {
	credential exchange.Secret
	secrets    secrets
}

// New does no I/O. The caller must Close the Proxy.
func New(c Config) (*Proxy, error) {
	upstream, err := url.Parse(c.Target.URL)
	if err != nil {
		return nil, err
	}
	p := &Proxy{config: c, upstream: upstream, http1: transport.NewPool(c.Target.Route(), forHTTP1), http2: transport.NewPool(c.Target.Route(), forGRPC)}
	p.heartbeat.transport, p.heartbeat.upstream = p.http2, upstream
	return p, nil
}

// Close drops the idle connections to the upstream.
func (p *Proxy) Close() {
	p.http1.CloseIdleConnections()
	p.http2.CloseIdleConnections()
}

func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if refusal := p.admit(r); refusal != nil {
		abandonBody(w, r)
		p.refuse(w, r, refusal)
		return
	}
	defer p.config.Limit.leave()
	token, err := p.config.Credential(r.Context())
	if err != nil {
		abandonBody(w, r)
		p.refuse(w, r, noCredential(err))
		return
	}
	call := &call{Proxy: p, ResponseWriter: w, request: r, transport: p.http1, token: token, secrets: p.secretsFor(token)}
	if isGRPC(r.Header) && !isGRPCWeb(r.Header) {
		call.transport = p.http2
		p.heartbeat.callStarted()
		defer p.heartbeat.callEnded()
	}
	// FlushInterval stays 0. Streams are flushed anyway, and -1 would split a
	// trailers-only gRPC reply in two, which turns NotFound into Internal.
	reverse := httputil.ReverseProxy{
		Rewrite: call.rewrite, ModifyResponse: call.inspect, ErrorHandler: call.fail,
		Transport: call, BufferPool: buffers, ErrorLog: unlogged,
	}
	// Otherwise an HTTP/1.1 reply that starts early takes the rest of the upload from the transport.
	_ = http.NewResponseController(w).EnableFullDuplex()
	reverse.ServeHTTP(call, r)
}

// unlogged takes ReverseProxy's complaints about a broken body, which quote the upstream's bytes.
var unlogged = log.New(io.Discard, "", 0)

// admit takes a place within the Limit, unless it refuses.
func (p *Proxy) admit(r *http.Request) *Refusal {
	if refusal := p.guard(r); refusal != nil {
		return refusal
	}
	if err := listen.Prove(r); err != nil {
		return Unavailable(err.Error(), listen.FullHint)
	}
	return p.config.Limit.enter()
}

// abandonBody keeps a refusal from waiting for an upload that may never end.
func abandonBody(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength != 0 && r.ProtoMajor == 1 {
		w.Header().Set("Connection", "close")
		// Closing on bytes that are still arriving would reset the connection, and the refusal with it.
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(100 * time.Millisecond))
	}
}

func (p *Proxy) secretsFor(token exchange.Token) secrets {
	known := p.latest.Load()
	if known == nil || known.credential != token.Value {
		known = &knownSecrets{token.Value, secretsOf(token.Value.Reveal())}
		p.latest.Store(known)
	}
	return known.secrets
}

type bufferPool struct{ sync.Pool }

// bufferSize is one TLS record, the most that a read returns. Each open watch holds one.
const bufferSize = 16 << 10

var buffers = new(bufferPool)

func (b *bufferPool) Get() []byte {
	if buffer, ok := b.Pool.Get().(*[bufferSize]byte); ok {
		return buffer[:]
	}
	return make([]byte, bufferSize)
}

func (b *bufferPool) Put(buffer []byte) { b.Pool.Put((*[bufferSize]byte)(buffer)) }
