package sidecar

import (
	"context"
	"crypto/subtle"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/engine"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/listen"
	"github.com/tokenbroker/tokenbroker/internal/proxy"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/transport"
	"github.com/tokenbroker/tokenbroker/providers"
)

// A loopbackProxy serves one target's proxy to local tools that show its key.
type loopbackProxy struct {
	sidecar   *Sidecar
	spec      target.Spec
	provider  providers.Provider
	forwarder *proxy.Proxy
	// Running tools hold on to the key, the address and the certificates, so a restart keeps them.
	key, address string
	listener     net.Listener
	// localTLS is for loopback. forgeTLS is for the forge's own name, and only git is told to trust it.
	localTLS, forgeTLS *tls.Config
	// token and earlierToken are what `tokenbroker token` gives and last gave, if that is not the key.
	token, earlierToken atomic.Pointer[exchange.Secret]
}

// url is the address for tools. The port takes both schemes.
func (p *loopbackProxy) url() string {
	if p.provider.NeedsTLS {
		return "https://" + p.address
	}
	return "http://" + p.address
}

// newServer has no idle timeout, because Argo CD's client dials only once. The listener does the TLS.
func (p *loopbackProxy) newServer() *http.Server {
	return &http.Server{Handler: p, Protocols: listen.PlainProtocols()}
}

func (p *loopbackProxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if p.forgeTLS != nil && (r.Method == http.MethodConnect || r.URL.IsAbs()) {
		p.serveGit(w, r)
	} else if err := p.authenticate(r); err != nil {
		p.refuse(w, r, err)
	} else {
		p.forward(w, r, p.url())
	}
}

func (p *loopbackProxy) authenticate(r *http.Request) error {
	asked := url.URL{Host: r.Host}
	_, port, _ := net.SplitHostPort(p.address)
	// WebSocket clients send the address that they dial as their origin. A page
	// of that origin would have needed the key to be loaded.
	origin := strings.Join(r.Header["Origin"], ",")
	shown := p.provider.Key(r)
	isToken := func(token *exchange.Secret) bool { return token != nil && equal(shown, token.Reveal()) }
	switch {
	// A page can reach loopback under its own host name, through DNS rebinding.
	case asked.Port() != port || !transport.IsLoopback(asked.Hostname()):
		return fault.New(proxy.Forbidden, "the request names another host", "connect to "+p.url())
	case origin != "" && !strings.HasSuffix(origin, "://"+r.Host), r.Header["Sec-Fetch-Site"] != nil:
		return fault.New(proxy.Forbidden, "the proxy does not serve browsers", "open the service's own address")
	// A script may put the target's own token in the key's place, and keep the proxy's address.
	case equal(shown, p.key), isToken(p.token.Load()), isToken(p.earlierToken.Load()):
		return nil
	case shown == "" || strings.HasPrefix(shown, keyPrefix):
		return fault.New(proxy.InvalidKey, "the proxy's key is missing or wrong",
			"start the tool with `tokenbroker run`, or take its variables from `tokenbroker env` again")
	}
	return fault.New(proxy.InvalidKey,
		"the proxy's key is missing or wrong: the tool sent a login of its own for target "+p.spec.Name,
		"remove that password or token from the tool's settings; to use it, name the service's own address too")
}

// equal takes the same time however much of a secret is right. An empty secret matches nothing.
func equal(shown, secret string) bool {
	return secret != "" && subtle.ConstantTimeCompare([]byte(shown), []byte(secret)) == 1
}

// forward passes on the request of a caller who has shown the key, and who sees the service at base.
func (p *loopbackProxy) forward(w http.ResponseWriter, r *http.Request, base string) {
	if !p.prove(w, r) {
		return
	}
	s := p.sidecar
	defer s.proxied.Add(-1)
	// The refusal comes at once, since a queue behind watches would never move.
	if s.proxied.Add(1) > maxProxyRequests {
		message := fmt.Sprintf("the proxy is at its limit of %d requests at a time", maxProxyRequests)
		p.refuse(w, r, fault.New(proxy.Busy, message, "find the client that leaves watches or streams open"))
		return
	}
	p.forwarder.Forward(w, r, proxy.Caller{
		URL: base, Tokens: auditedTokens{s.engine}, ID: p.spec.Name,
		OnReply: func(status int, _ *fault.Error) { s.engine.Metrics.CountProxied(p.spec.Name, status) },
	})
}

// prove counts the connection among those that have shown the key. At their limit it refuses the request.
func (p *loopbackProxy) prove(w http.ResponseWriter, r *http.Request) bool {
	_, err := listen.Hold(r) // It is never released, since Argo CD's client cannot dial again.
	if err != nil {
		p.refuse(w, r, fault.New(proxy.Busy, err.Error(), listen.FullHint))
	}
	return err == nil
}

func (p *loopbackProxy) refuse(w http.ResponseWriter, r *http.Request, err error) {
	p.sidecar.engine.Metrics.CountProxied(p.spec.Name, p.forwarder.Refuse(w, r, err))
}

// auditedTokens writes the audit line for each token that a proxy uses.
type auditedTokens struct{ *engine.Engine }

func (a auditedTokens) Token(ctx context.Context, id string) (exchange.Token, error) {
	token, err := a.Engine.Token(ctx, id, 0)
	if err == nil {
		a.Audit(id, token, "proxy", -1)
	}
	return token, err
}
