package sidecar

import (
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/url"

	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/listen"
	"github.com/tokenbroker/tokenbroker/internal/proxy"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// serveGit is an HTTP proxy for the one forge, with the key as its password. git sends
// CONNECT for an https address, and each request with its whole URL for an http one.
func (p *loopbackProxy) serveGit(w http.ResponseWriter, r *http.Request) {
	r.Header.Set("Authorization", r.Header.Get("Proxy-Authorization"))
	forge, _ := url.Parse(p.spec.URL) // The settings have been checked.
	asked := *r.URL
	if r.Method == http.MethodConnect {
		asked.Scheme = "https"
	}
	// The key has admitted the caller, so any login of its own gives way to the target's.
	forward := http.StripPrefix(forge.Path, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.SetBasicAuth("tokenbroker", p.key)
		p.forward(w, r, p.spec.URL)
	}))
	switch {
	case !equal(p.provider.Key(r), p.key):
		w.Header().Set("Proxy-Authenticate", `Basic realm="tokenbroker"`)
		w.Header().Set("Connection", "close")
		http.Error(w, "tokenbroker: the proxy's key is missing or wrong", http.StatusProxyAuthRequired)
	case transport.Origin(&asked) != transport.Origin(forge):
		p.refuse(w, r, fault.New(proxy.Forbidden, "the proxy leads only to "+p.spec.URL,
			"reach other hosts without it"))
	case r.Method != http.MethodConnect:
		forward.ServeHTTP(w, r)
	case p.prove(w, r):
		p.serveTunnel(w, r, forward)
	}
}

// serveTunnel answers inside a CONNECT as the forge would. The tunnel outlasts the call, until git closes it.
func (p *loopbackProxy) serveTunnel(w http.ResponseWriter, r *http.Request, handler http.Handler) {
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		p.refuse(w, r, fault.Usage("CONNECT needs HTTP/1.1", "name the proxy with http://"))
		return
	}
	_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
	server := http.Server{
		Handler: handler, MaxHeaderBytes: proxyLimits.HeaderBytes, ErrorLog: listen.DebugLog(p.sidecar.Log),
	}
	_ = server.Serve(&oneConn{conn: tls.Server(conn, p.forgeTLS)})
}

// A oneConn is a listener that has one connection to give. A server goes on with it after Serve has returned.
type oneConn struct {
	net.Listener
	conn net.Conn
}

func (l *oneConn) Accept() (conn net.Conn, err error) {
	if conn, l.conn = l.conn, nil; conn == nil {
		err = net.ErrClosed
	}
	return conn, err
}

func (*oneConn) Close() error { return nil }
