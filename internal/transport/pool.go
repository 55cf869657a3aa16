package transport

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"
)

// A Pool is the connections of one Route. It loads the roots on first use, and
// starts afresh when they change.
type Pool struct {
	route  Route
	adjust func(*http.Transport)
	// lastGood stands in while a certificate and its key are replaced one after the other.
	lastGood atomic.Pointer[tls.Certificate]

	mu        sync.Mutex
	roots     []byte
	checked   time.Time
	transport *http.Transport
	// withSystemRoots is false while the route's own roots have been enough.
	withSystemRoots bool
}

// NewPool does no I/O. If adjust is not nil, it may change each transport before its first use.
func NewPool(route Route, adjust func(*http.Transport)) *Pool {
	return &Pool{route: route, adjust: adjust}
}

// RoundTrip implements http.RoundTripper. A route with roots of its own tries those
// alone at first, because parsing the system's takes half of a broker's start and
// a third of its heap. Nothing has been sent when a certificate is refused.
func (p *Pool) RoundTrip(r *http.Request) (*http.Response, error) {
	repeatable := r.Body == nil || r.GetBody != nil
	t, withSystemRoots := p.current(!repeatable)
	reply, err := t.RoundTrip(r)
	if _, refused := errors.AsType[*tls.CertificateVerificationError](err); !refused || withSystemRoots {
		return reply, err
	}
	again := r.Clone(r.Context())
	if r.Body != nil {
		if again.Body, err = r.GetBody(); err != nil {
			return nil, err
		}
	}
	t, _ = p.current(true)
	return t.RoundTrip(again)
}

// CloseIdleConnections leaves the Pool usable.
func (p *Pool) CloseIdleConnections() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.transport != nil {
		p.transport.CloseIdleConnections()
	}
}

func (p *Pool) current(needSystemRoots bool) (t *http.Transport, withSystemRoots bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	stale := p.transport == nil || needSystemRoots && !p.withSystemRoots
	// Looking at the CA file for every request would slow a busy proxy.
	if !stale && time.Since(p.checked) < time.Millisecond {
		return p.transport, p.withSystemRoots
	}
	p.checked = time.Now()
	if roots := p.route.Roots(); stale || !bytes.Equal(roots, p.roots) {
		if p.transport != nil {
			p.transport.CloseIdleConnections()
		}
		p.roots, p.withSystemRoots = roots, p.withSystemRoots || needSystemRoots || len(roots) == 0
		p.transport = p.newTransport(certPool(roots, p.withSystemRoots))
	}
	return p.transport, p.withSystemRoots
}

func (p *Pool) newTransport(roots *x509.CertPool) *http.Transport {
	t, route := New(roots), p.route
	t.TLSClientConfig.ServerName = route.ServerName
	if route.ClientCertFile != "" {
		t.TLSClientConfig.GetClientCertificate = p.clientCertificate
	}
	t.Proxy = func(r *http.Request) (*url.URL, error) {
		switch {
		case r.URL.Scheme != "https", HostPort(r.URL) == route.Host:
			return nil, nil
		case route.Proxy != "":
			return url.Parse(route.Proxy)
		}
		return proxyForTLS(r)
	}
	dial := t.DialContext
	t.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		if address == route.Host {
			address = route.Address
		}
		// For a moment after a replica dies, its Service still leads there, and nothing answers.
		for try := 0; route.Replicated && try < 4; try++ {
			brief, cancel := context.WithTimeout(ctx, time.Second/2)
			conn, err := dial(brief, network, address)
			if cancel(); err == nil {
				return conn, nil
			}
		}
		return dial(ctx, network, address)
	}
	if p.adjust != nil {
		p.adjust(t)
	}
	return t
}

func (p *Pool) clientCertificate(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
	pair, err := p.route.ClientCertificate()
	if err == nil {
		p.lastGood.Store(&pair)
	} else if p.lastGood.Load() == nil {
		return nil, fmt.Errorf("cannot read the client certificate: %w", err)
	}
	return p.lastGood.Load(), nil
}
