package transport

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// A Route says how to reach one server. Its files are read again when they change.
type Route struct {
	// CAFile, or else CA in PEM, holds roots that are trusted besides the system's.
	CAFile string
	CA     []byte
	// ClientCertFile and ClientKeyFile are for a server that asks for a certificate.
	ClientCertFile, ClientKeyFile string
	// ServerName replaces the URL's host as the name that the server's certificate must have.
	ServerName string
	// Proxy is the URL of a proxy, in place of HTTPS_PROXY.
	Proxy string
	// Address is dialled in place of Host, with no proxy. Both are a host and a port.
	Host, Address string
	// Replicated means that several servers share the address, so a failed dial is worth repeating at once.
	Replicated bool
}

// Roots is the route's own roots in PEM, as they are now. A file that is broken
// for the moment, as in the middle of a rotation, yields what it last held.
func (r Route) Roots() []byte {
	if r.CAFile == "" {
		return r.CA
	}
	roots, _ := ReadRoots(r.CAFile)
	return roots
}

// ClientCertificate reads the route's client certificate and its key.
func (r Route) ClientCertificate() (tls.Certificate, error) {
	certificate, certErr := files.ReadLimited(r.ClientCertFile, maxPEMSize)
	key, keyErr := files.ReadLimited(r.ClientKeyFile, maxPEMSize)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair([]byte(text.Decode(certificate)), []byte(text.Decode(key)))
}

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
	// Looking at the CA file for every request would slow a busy proxy.
	if time.Since(p.checked) < time.Millisecond {
		return p.transport
	}
	p.checked = time.Now()
	if roots := p.route.Roots(); p.transport == nil || !bytes.Equal(roots, p.roots) {
		if p.transport != nil {
			p.transport.CloseIdleConnections()
		}
		p.roots, p.transport = roots, p.newTransport(roots)
	}
	return p.transport
}

func (p *Pool) newTransport(roots []byte) *http.Transport {
	t, route := New(Roots(roots)), p.route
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

// HostPort is the address that an https URL is dialled at.
func HostPort(u *url.URL) string { return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "443")) }
