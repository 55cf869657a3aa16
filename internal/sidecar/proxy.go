package sidecar

import (
	"context"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/listen"
	"github.com/tokenbroker/tokenbroker/internal/proxy"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// A loopbackProxy serves one target's proxy to local tools that show its key.
type loopbackProxy struct {
	proxyIdentity
	target   config.Target
	listener net.Listener
	url      url.URL
	handler  *proxy.Proxy
	log      *slog.Logger
}

// listenForProxy binds the target's proxy_addr, and fills in who may use the proxy and where.
func listenForProxy(ctx context.Context, dir files.Dir, c proxy.Config) (*loopbackProxy, error) {
	identity, err := loadIdentity(dir, c.Target)
	if err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", c.Target.ProxyAddr)
	if err != nil {
		return nil, cannotListen("proxy_addr of target "+c.Target.Name, err)
	}
	p := &loopbackProxy{proxyIdentity: identity, target: c.Target, listener: listener, url: url.URL{Scheme: "http", Host: listener.Addr().String()}, log: c.Log}
	if identity.Certificate != nil {
		p.url.Scheme = "https"
	}
	c.URL, c.Authenticate = p.url.String(), p.authenticate
	if p.handler, err = proxy.New(c); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return p, nil
}

// serve blocks until ctx ends.
func (p *loopbackProxy) serve(ctx context.Context) error {
	defer p.handler.Close()
	server := &http.Server{Handler: p.handler, Protocols: new(http.Protocols), IdleTimeout: 2 * time.Minute}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(p.Certificate != nil)
	server.Protocols.SetUnencryptedHTTP2(p.Certificate == nil)
	if p.Certificate != nil {
		server.TLSConfig = &tls.Config{Certificates: []tls.Certificate{*p.Certificate}, MinVersion: tls.VersionTLS12}
	}
	return listen.Serve(ctx, server, p.listener, p.log)
}

func (p *loopbackProxy) authenticate(r *http.Request) *proxy.Refusal {
	host, port, _ := net.SplitHostPort(r.Host)
	switch {
	// A page can reach loopback under its own host name, through DNS rebinding.
	case r.Host != p.url.Host && (port != p.url.Port() || !transport.IsLoopback(host)):
		return proxy.Forbidden("the request names another host", "connect to "+p.url.String())
	case r.Header["Origin"] != nil, r.Header["Sec-Fetch-Site"] != nil:
		return proxy.Forbidden("the proxy does not serve browsers", "open the service's own address")
	case subtle.ConstantTimeCompare([]byte(p.target.Provider.Key(r)), []byte(p.Key)) != 1:
		return proxy.Unauthenticated("the proxy's key is missing or wrong", "send the output of `tokenbroker token "+p.target.Name+"` as the token")
	}
	return nil
}
