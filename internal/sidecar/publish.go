package sidecar

import (
	"os"
	"slices"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/tools/kubeconfig"
)

// publishToken writes or removes the file of a target, unless that holds its key.
func (s *Sidecar) publishToken(name string, token exchange.Token) {
	if s.givesOnlyKey(name) {
		return
	}
	if p := s.proxies[name]; p != nil {
		p.earlierToken.Store(p.token.Swap(&token.Value))
	}
	value := token.Value.Reveal()
	if value != "" {
		s.engine.Audit(name, token, "file", os.Geteuid())
	}
	s.owner.WriteSecret(s.owner.Token(name), value)
}

// A setUp is what tools are told, apart from the tokens.
type setUp struct {
	targets    []client.Target
	kubeconfig string
	// roots has each target's own roots as they were when this was made.
	roots []string
}

// publishSetUp writes the kubeconfig and the CA files for specs, unless they are current.
func (s *Sidecar) publishSetUp(specs []target.Spec) {
	var next setUp
	for _, spec := range specs {
		next.roots = append(next.roots, spec.Route().Roots())
	}
	if last := s.setUp.Load(); last != nil && slices.Equal(last.roots, next.roots) {
		return
	}
	contents := map[string][]byte{}
	for i, spec := range specs {
		name, ca := spec.Name, next.roots[i]
		described := spec.Describe(spec.OnlyKey())
		described.TokenFile = s.owner.Token(name)
		p := s.proxies[name]
		if p != nil {
			described.Proxy = p.address
			// Tools may trust this whole folder, so git's certificate stays out of it.
			described.ProxyCAFile = s.owner.WritePublic("proxy-ca/"+name+".pem", certificateOf(p.localTLS))
			if p.forgeTLS != nil {
				described.GitCAFile = s.owner.WritePublic("ca/"+name+".git", certificateOf(p.forgeTLS))
			}
		}
		if spec.OnlyKey() {
			s.owner.WriteSecret(described.TokenFile, p.key)
			described.URL, ca = p.url(), ""
			if p.provider.NeedsTLS {
				ca = certificateOf(p.localTLS)
			}
		}
		if ca != "" {
			described.CAFile = s.owner.WritePublic("ca/"+name+".pem", ca)
			contents[described.CAFile] = []byte(ca)
		}
		next.targets = append(next.targets, described)
	}
	command := s.Executable
	if s.Config.Install {
		command = s.owner.Binary()
	}
	readCA := func(path string) ([]byte, error) { return contents[path], nil }
	built, _ := kubeconfig.Build(next.targets, kubeconfig.SocketPlugin(command, s.Config.Dir), readCA)
	next.kubeconfig = string(built)
	s.owner.WritePublic("kubeconfig", next.kubeconfig)
	s.setUp.Store(&next)
}
