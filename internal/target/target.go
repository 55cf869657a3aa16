// Package target is the one model of a target: a service, and a credential for it.
package target

import (
	"encoding/json"
	"net/http"
	"os"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/hubwire"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/transport"
	"github.com/tokenbroker/tokenbroker/providers"
)

// None is the value of a setting that turns its default off.
const None = "none"

// A Service says where a target is and how to reach it.
type Service = client.Service

// A Spec is one service, and whom to act as there.
type Spec struct {
	Name string
	Service
	Credential Credential
	// Unlisted means that the target is here only because a hub grants it.
	Unlisted bool
	// LocalFingerprints are those of the settings as they were written, before a hub completed them.
	// By those a command recognises a running broker without asking the hub.
	LocalFingerprints Fingerprints `json:"-"`
}

// Fingerprints has one for the whole settings, and one for a caller who lacks the secrets in their variables.
type Fingerprints struct{ WithSecrets, WithoutSecrets string }

// ID tells apart the accounts as which a hub serves one target. Without an account it is the name.
func (s Spec) ID() string {
	if s.Credential.Account == "" {
		return s.Name
	}
	return s.Name + "/" + s.Credential.Account
}

// Fingerprint is a hash of the whole Spec, so that no setting can be left out of it.
func (s Spec) Fingerprint() string {
	encoded, _ := json.Marshal(s)
	parts := []string{string(encoded)}
	for _, secret := range s.Credential.Secrets() {
		parts = append(parts, secret.Value.Reveal()) // JSON has redacted it.
	}
	return digest(parts...)
}

func digest(parts ...string) string {
	encoded, _ := json.Marshal(parts)
	return text.Digest(string(encoded))[:24]
}

// saltWithCIJob tells apart the brokers of CI jobs that have the same settings. It is no
// part of Fingerprint, which names cache files, so that jobs do not each leave one behind.
func (s Spec) saltWithCIJob(fingerprint string) string {
	if !s.Credential.Secret.FromActions || fingerprint == "" {
		return fingerprint
	}
	return digest(fingerprint, os.Getenv(ActionsTokenVariable))
}

// IsIssued reports whether a server issues each credential. Only such attempts are counted and cached on disk,
// which keeps a static token and a caller's own out of that cache.
func (s Spec) IsIssued() bool {
	return s.VaultRole != "" || s.Credential.Kind != Static && s.Credential.Kind != Relayed
}

// NeedsBroker reports whether the credential is used only inside a running broker's proxy.
func (s Spec) NeedsBroker() bool {
	return s.ProxyAddr != "" && s.ProxyAddr != None || s.Credential.Kind == Relayed
}

// HasProxy reports whether a running broker opens a proxy for the target.
func (s Spec) HasProxy() bool {
	provider := providers.Get(s.Provider)
	isWanted := provider.ReadsTokenOnce || s.VaultRole != "" || s.Credential.Kind == Static && !provider.NeedsLogin
	return s.NeedsBroker() || isWanted && s.ProxyAddr == "" && s.URL != ""
}

// OnlyKey reports whether a running broker gives the proxy's key even to those who ask for the token.
func (s Spec) OnlyKey() bool {
	return s.NeedsBroker() || s.HasProxy() && s.Credential.Kind == Static && s.VaultRole == ""
}

// Describe is the target as the socket shows it, but for the files and the proxy's address, which its host adds.
// If tools get only a key, the route to the service is the proxy's business, and is left out.
func (s Spec) Describe(onlyKey bool) client.Target {
	described := client.Target{
		Name: s.Name, Service: s.Service, Unlisted: s.Unlisted,
		Fingerprint:               s.saltWithCIJob(s.LocalFingerprints.WithSecrets),
		FingerprintWithoutSecrets: s.saltWithCIJob(s.LocalFingerprints.WithoutSecrets),
	}
	d := &described.Service
	d.CAFile, d.CA = "", ""
	if onlyKey {
		described.Upstream = s.URL
		d.URL, d.TLSServerName, d.HTTPSProxy, d.ClientCertFile, d.ClientKeyFile = "", "", "", "", ""
	}
	return described
}

// Route is how the broker reaches the service, or the hub that relays to it.
func (s Spec) Route() transport.Route {
	if s.Credential.Kind == Relayed {
		return s.Credential.Issuer
	}
	return transport.Route{
		CAFile: s.CAFile, CA: s.CA, ClientCertFile: s.ClientCertFile, ClientKeyFile: s.ClientKeyFile,
		ServerName: s.TLSServerName, Proxy: s.HTTPSProxy,
	}
}

// NextHop is the target with the URL that the broker itself calls. For a relayed target, that is the hub's proxy.
func (s Spec) NextHop() Spec {
	if c := s.Credential; c.Kind == Relayed {
		s.URL = c.Exchange.IssuerURL + hubwire.ProxyPath + c.Exchange.Audience
	}
	return s
}

// Authorize puts the credential on a request that is about to follow Route.
func (s Spec) Authorize(r *http.Request, credential string) {
	providers.Get(s.Provider).Authorize(r, credential)
	// The hub keeps the scheme, and a forge's LFS server takes an API token only as Basic.
	if _, _, isBasic := r.BasicAuth(); s.Credential.Kind == Relayed && !isBasic {
		r.Header.Set("Authorization", "Bearer "+credential)
	}
}
