package sidecar

import (
	"cmp"
	"crypto/rand"
	"crypto/tls"
	"net"
	"net/url"
	"regexp"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/listen"
	"github.com/tokenbroker/tokenbroker/internal/proxy"
	"github.com/tokenbroker/tokenbroker/internal/selfsigned"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/transport"
	"github.com/tokenbroker/tokenbroker/providers"
)

const keyPrefix = "tbk_"

// goodKey asks for the 26 characters of rand.Text, which are 128 bits.
var goodKey = regexp.MustCompile(`^tbk_[!-~]{26,}$`)

// openProxy listens for a target. It takes what an earlier broker left in the
// folder, and makes anew whatever is missing or damaged.
func (s *Sidecar) openProxy(spec target.Spec) (p *loopbackProxy, err error) {
	p = &loopbackProxy{sidecar: s, spec: spec, provider: providers.Get(spec.Provider)}
	if p.forwarder, err = proxy.New(spec, s.Log); err != nil {
		return nil, err
	}
	wanted := cmp.Or(spec.ProxyAddr, "127.0.0.1:0")
	stem := s.owner.Join("proxy/" + spec.Name)
	host, port, _ := net.SplitHostPort(wanted)
	p.localTLS, err = s.certify(stem+".pem", host, selfsigned.Loopback...)
	if forge, _ := url.Parse(spec.URL); err == nil && p.provider.ServesGit(spec.URL) {
		p.forgeTLS, err = s.certify(stem+".git", forge.Hostname())
	}
	if err != nil {
		return nil, err
	}
	p.localTLS.NextProtos = []string{"h2", "http/1.1"}

	p.key = string(files.ReadPrivate(stem + ".key"))
	var listener net.Listener
	if stored := files.ReadPrivate(stem + ".port"); port == "0" && stored != nil {
		if listener, err = net.Listen("tcp", net.JoinHostPort(host, string(stored))); err != nil {
			s.Log.Warn("the proxy's port is taken, so it has a new port and a new key", "target", spec.Name)
			p.key = "" // Tools that still run may have sent it to whoever has the port now.
		}
	}
	if listener == nil {
		if listener, err = listen.TCP("proxy_addr of target "+spec.Name, wanted); err != nil {
			return nil, err
		}
	}
	if !goodKey.MatchString(p.key) {
		p.key = keyPrefix + rand.Text()
	}
	p.listener, p.address = dualListener{listener, p.localTLS}, listener.Addr().String()
	_, port, _ = net.SplitHostPort(p.address)
	s.owner.WriteSecret(stem+".key", p.key)
	s.owner.WriteSecret(stem+".port", port)
	s.Log.Info("proxying", "target", spec.Name, "address", p.url(), "upstream", spec.NextHop().URL)
	return p, nil
}

// certify returns a server's TLS settings for host and its aliases. They are kept at path.
func (s *Sidecar) certify(path, host string, aliases ...string) (*tls.Config, error) {
	const spareLife = 30 * 24 * time.Hour
	bundle := files.ReadPrivate(path)
	pair, err := tls.X509KeyPair(bundle, bundle)
	if err != nil || pair.Leaf.VerifyHostname(host) != nil ||
		time.Until(pair.Leaf.NotAfter) < spareLife || time.Now().Before(pair.Leaf.NotBefore) {
		// Some clients look for a trusted certificate by its name alone, so each has its own.
		template := selfsigned.Server("tokenbroker proxy "+rand.Text(), append(aliases, host)...)
		certPEM, keyPEM, issueErr := selfsigned.Issue(template, nil)
		bundle = append(certPEM, keyPEM...)
		if pair, err = tls.X509KeyPair(bundle, bundle); err != nil {
			return nil, cmp.Or(issueErr, err)
		}
	}
	s.owner.WriteSecret(path, string(bundle))
	return &tls.Config{Certificates: []tls.Certificate{pair}}, nil
}

// certificateOf is what a client must trust, in PEM.
func certificateOf(server *tls.Config) string {
	return string(transport.EncodeCertificate(server.Certificates[0].Leaf.Raw))
}
