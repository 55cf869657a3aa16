package sidecar

import (
	"cmp"
	"context"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/engine"
	"github.com/tokenbroker/tokenbroker/internal/proxy"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/transport"
	"github.com/tokenbroker/tokenbroker/providers"
)

// A loopbackProxy serves one target's proxy to local tools that show its key.
type loopbackProxy struct {
	proxyIdentity
	target   target.Spec
	listener net.Listener
	url      url.URL
	handler  *proxy.Proxy
}

// listenForProxy binds the target's proxy_addr.
func (s *Sidecar) listenForProxy(target target.Spec, limit *proxy.Limit) (*loopbackProxy, error) {
	identity, err := loadIdentity(s.owner.Dir, target)
	if err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(s.ctx, "tcp", cmp.Or(target.ProxyAddr, "127.0.0.1:0"))
	if err != nil {
		return nil, cannotListen("proxy_addr of target "+target.Name, err)
	}
	p := &loopbackProxy{proxyIdentity: identity, target: target, listener: listener, url: url.URL{Scheme: "http", Host: listener.Addr().String()}}
	if identity.Certificate != nil {
		p.url.Scheme = "https"
	}
	audited := func(token exchange.Token, err error) (exchange.Token, error) {
		if err == nil {
			s.engine.Audit(target.Name, token, engine.Caller{UID: -1, Via: "proxy"})
		}
		return token, err
	}
	p.handler, err = proxy.New(proxy.Config{
		Target: target, URL: p.url.String(), Authenticate: p.authenticate, Limit: limit, Log: s.Log,
		Credential: func(ctx context.Context) (exchange.Token, error) { return audited(s.engine.Token(ctx, target.Name, 0)) },
		Replacement: func(ctx context.Context, refused exchange.Token) (exchange.Token, error) {
			return audited(s.engine.Replacement(ctx, target.Name, refused))
		},
		Rejected: func(token exchange.Token) { s.engine.Rejected(target.Name, token) },
		Count:    func(status int) { s.engine.Metrics.CountProxied(target.Name, status) },
	})
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	s.Log.Info("proxying", "target", target.Name, "address", p.url.String(), "upstream", target.URL)
	return p, nil
}

// newServer has no idle timeout, because Argo CD's client dials only once.
func (p *loopbackProxy) newServer() *http.Server {
	server := &http.Server{Handler: p.handler, Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(p.Certificate != nil)
	server.Protocols.SetUnencryptedHTTP2(p.Certificate == nil)
	if p.Certificate != nil {
		server.TLSConfig = &tls.Config{Certificates: []tls.Certificate{*p.Certificate}, MinVersion: tls.VersionTLS12}
	}
	return server
}

func (p *loopbackProxy) authenticate(r *http.Request) *proxy.Refusal {
	host, port, _ := net.SplitHostPort(r.Host)
	switch {
	// A page can reach loopback under its own host name, through DNS rebinding.
	case r.Host != p.url.Host && (port != p.url.Port() || !transport.IsLoopback(host)):
		return proxy.Forbidden("the request names another host", "connect to "+p.url.String())
	case hasForeignOrigin(r), r.Header["Sec-Fetch-Site"] != nil:
		return proxy.Forbidden("the proxy does not serve browsers", "open the service's own address")
	case subtle.ConstantTimeCompare([]byte(providers.Get(p.target.Provider).Key(r)), []byte(p.Key)) != 1:
		return proxy.Unauthenticated("the proxy's key is missing or wrong", "send the output of `tokenbroker token "+p.target.Name+"` as the token")
	}
	return nil
}

// hasForeignOrigin lets the proxy's own address pass, which WebSocket clients send
// as their origin. A page of that origin would have needed the key to be loaded.
func hasForeignOrigin(r *http.Request) bool {
	origins := r.Header["Origin"]
	_, host, _ := strings.Cut(strings.Join(origins, ","), "://")
	return origins != nil && host != r.Host
}
