// Package proxy puts a target's current credential on each request from a
// caller, which itself holds only something that is worthless at the service.
// Its host decides who may call, and how many at once.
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

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/transport"
	"github.com/tokenbroker/tokenbroker/providers"
)

// Tokens is where a proxy gets its credentials. Each host wraps its engine in one.
type Tokens interface {
	Token(ctx context.Context, id string) (exchange.Token, error)
	// Rejected hears of each credential that the service has refused.
	Rejected(id string, token exchange.Token)
	// Replacement waits until Token has the credential that follows a refused one. It
	// returns the same one if no other is on its way.
	Replacement(ctx context.Context, id string, refused exchange.Token) (exchange.Token, error)
}

// A Caller is what the host knows about one request that it has admitted.
type Caller struct {
	// URL is the address under which this caller sees the service. The host strips its
	// path from the request. Redirects, links and LFS transfers are rewritten to lead there.
	URL string
	// Tokens has the caller's credential under ID.
	Tokens Tokens
	ID     string
	// OnReply is called once, before the final reply begins. cause is set if that reply is
	// the proxy's own.
	OnReply func(status int, cause *fault.Error)
}

// A Proxy leads to one fixed service.
type Proxy struct {
	spec         target.Spec
	provider     providers.Provider
	log          *slog.Logger
	upstream     *url.URL
	http1, http2 *transport.Pool
	// lastBeat is the number of the period in which beatDuring last sent its request.
	lastBeat atomic.Int64
}

// New does no I/O. A Proxy needs no closing, since its idle connections end by themselves.
func New(spec target.Spec, log *slog.Logger) (*Proxy, error) {
	upstream, err := url.Parse(spec.NextHop().URL)
	return &Proxy{
		spec: spec, provider: providers.Get(spec.Provider), log: log, upstream: upstream,
		http1: transport.NewPool(spec.Route(), forHTTP1), http2: transport.NewPool(spec.Route(), forGRPC),
	}, err
}

// Forward sends a request to the service with the caller's credential, and passes on the reply.
func (p *Proxy) Forward(w http.ResponseWriter, r *http.Request, caller Caller) {
	c := &call{Proxy: p, ResponseWriter: w, caller: caller, request: r, transport: p.http1}
	if err := c.prepare(); err != nil {
		abandonBody(w, r)
		c.refuse(fault.From(err))
		return
	}
	if isGRPC(r.Header) && !isGRPCWeb(r.Header) {
		c.transport = p.http2
		go p.beatDuring(r.Context())
	}
	// FlushInterval stays 0. Streams are flushed anyway, and -1 would split a
	// trailers-only gRPC reply in two, which turns NotFound into Internal.
	reverse := httputil.ReverseProxy{
		Rewrite: c.rewrite, ModifyResponse: c.inspect, ErrorHandler: c.fail,
		Transport: c, BufferPool: buffers, ErrorLog: unlogged,
	}
	// Otherwise an HTTP/1.1 reply that starts early takes the rest of the upload from the transport.
	_ = http.NewResponseController(w).EnableFullDuplex()
	reverse.ServeHTTP(c, r)
}

// unlogged takes ReverseProxy's complaints about a broken body, which quote the upstream's bytes.
var unlogged = log.New(io.Discard, "", 0)

// bufferSize is one TLS record, the most that a read returns. Each open watch holds one.
const bufferSize = 16 << 10

type bufferPool struct{ sync.Pool }

var buffers = &bufferPool{sync.Pool{New: func() any { return new([bufferSize]byte) }}}

func (b *bufferPool) Get() []byte       { return b.Pool.Get().(*[bufferSize]byte)[:] }
func (b *bufferPool) Put(buffer []byte) { b.Pool.Put((*[bufferSize]byte)(buffer)) }
