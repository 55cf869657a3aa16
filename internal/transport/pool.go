package transport

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// deadAfter is how many seconds a server may leave data or keep-alives unacknowledged. The kernel's own
// limit is many minutes, for which a call would hang once a server has lost power.
const deadAfter = 15

// A Pool is the connections of one Route. It loads the roots on first use, and
// starts afresh when they change.
type Pool struct {
	route  Route
	adjust func(*http.Transport)
	// lastGood stands in while a certificate and its key are replaced one after the other.
	lastGood atomic.Pointer[tls.Certificate]

	mu        sync.Mutex
	roots     string
	transport *http.Transport
}

// NewPool does no I/O. If adjust is not nil, it may change each transport before its first use.
func NewPool(route Route, adjust func(*http.Transport)) *Pool {
	return &Pool{route: route, adjust: adjust}
}

// RoundTrip implements http.RoundTripper.
func (p *Pool) RoundTrip(r *http.Request) (*http.Response, error) { return p.current().RoundTrip(r) }

// CloseIdleConnections leaves the Pool usable.
func (p *Pool) CloseIdleConnections() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.transport != nil {
		p.transport.CloseIdleConnections()
	}
}

func (p *Pool) current() *http.Transport {
	p.mu.Lock()
	defer p.mu.Unlock()
	if roots := p.route.Roots(); p.transport == nil || roots != p.roots {
		if p.transport != nil {
			p.transport.CloseIdleConnections()
		}
		p.roots, p.transport = roots, p.newTransport(roots)
	}
	return p.transport
}

// newTransport speaks HTTP/1.1, where a request that times out takes its
// connection with it. One hung connection then never holds up another request.
func (p *Pool) newTransport(roots string) *http.Transport {
	t := &http.Transport{
		Proxy:                  p.proxyFor,
		DialContext:            p.dial,
		TLSClientConfig:        &tls.Config{RootCAs: Roots(roots), ServerName: p.route.ServerName},
		TLSHandshakeTimeout:    4 * time.Second,
		IdleConnTimeout:        5 * time.Second,
		MaxIdleConnsPerHost:    64,
		MaxResponseHeaderBytes: 1 << 20,
	}
	if p.route.ClientCertFile != "" {
		t.TLSClientConfig.GetClientCertificate = p.clientCertificate
	}
	if p.adjust != nil {
		p.adjust(t)
	}
	return t
}

// proxyFor ignores HTTP_PROXY, which would get to read the credential.
func (p *Pool) proxyFor(r *http.Request) (*url.URL, error) {
	switch {
	case r.URL.Scheme != "https", HostPort(r.URL) == p.route.Host:
		return nil, nil
	case p.route.Proxy != "":
		return url.Parse(p.route.Proxy)
	}
	return http.ProxyFromEnvironment(r)
}

var dialer = net.Dialer{
	Timeout:   7 * time.Second, // A resolver waits 5 s for a silent name server before it asks the next.
	KeepAlive: 5 * time.Second,
	Control: func(_, _ string, socket syscall.RawConn) error {
		return socket.Control(func(fd uintptr) {
			_ = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, resendOption, resendLimit)
		})
	},
}

func (p *Pool) dial(ctx context.Context, network, address string) (net.Conn, error) {
	if address == p.route.Host {
		address = p.route.Address
	}
	// For a moment after a replica dies, its Service still leads there, and nothing answers.
	for try := 0; p.route.Replicated && try < 4; try++ {
		brief, cancel := context.WithTimeout(ctx, time.Second/2)
		conn, err := dialer.DialContext(brief, network, address)
		if cancel(); err == nil {
			return conn, nil
		}
	}
	return dialer.DialContext(ctx, network, address)
}

func (p *Pool) clientCertificate(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
	pair, err := ReadKeyPair(p.route.ClientCertFile, p.route.ClientKeyFile)
	if err == nil {
		p.lastGood.Store(&pair)
	} else if p.lastGood.Load() == nil {
		return nil, fmt.Errorf("cannot read the client certificate: %w", err)
	}
	return p.lastGood.Load(), nil
}
