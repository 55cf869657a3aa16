package config

import (
	"cmp"
	"strings"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/hubwire"
	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/transport"
	"github.com/tokenbroker/tokenbroker/providers"
)

// targetKeys are the settings of one target.
type targetKeys struct {
	// These fill the target's Service.
	Provider       value `yaml:"provider"`
	URL            value `yaml:"url"`
	AllowHTTP      value `yaml:"allow_http" split_words:"true"`
	ProxyAddr      value `yaml:"proxy_addr" split_words:"true"`
	CAFile         value `yaml:"ca_file" split_words:"true"`
	TLSServerName  value `yaml:"tls_server_name" split_words:"true"`
	HTTPSProxy     value `yaml:"https_proxy" split_words:"true"`
	ClientCertFile value `yaml:"client_cert_file" split_words:"true"`
	ClientKeyFile  value `yaml:"client_key_file" split_words:"true"`
	Namespace      value `yaml:"namespace"`
	VaultRole      value `yaml:"vault_role" split_words:"true"`
	VaultMount     value `yaml:"vault_mount" split_words:"true"`
	VaultNamespace value `yaml:"vault_namespace" split_words:"true"`
	Variables      value `yaml:"variables" form:"nested"`

	// These fill its Credential.
	StaticTokenFile    value `yaml:"static_token_file" split_words:"true"`
	StaticToken        value `yaml:"static_token" form:"secret" split_words:"true"`
	Signed             value `yaml:"signed"`
	Audience           value `yaml:"audience"`
	Scopes             value `yaml:"scopes" form:"list"`
	Token              value `yaml:"token"`
	RequireClaims      value `yaml:"require_claims" form:"nested" split_words:"true"`
	Resource           value `yaml:"resource"`
	RequestedTokenType value `yaml:"requested_token_type" split_words:"true"`
	Parameters         value `yaml:"parameters" form:"nested"`
	SubjectTokenFile   value `yaml:"subject_token_file" split_words:"true"`
	SubjectToken       value `yaml:"subject_token" form:"secret" split_words:"true"`
}

// target is the one validation of a target. granted is what a hub says of it, once that is known.
func (c *checker) target(name string, granted hubwire.Target) target.Spec {
	s := c.targets[name]
	t := target.Spec{
		Name: name, Credential: c.credential(name, s), Service: c.service(name, s, granted.Service),
		Unlisted: c.takesAll,
	}
	if granted.Static {
		t.Credential.Kind = target.Relayed
	}
	// Whether the settings fit together can be judged only once the hub has filled in what is missing.
	if granted.Name != "" || t.Credential.Kind != source.FromHub {
		c.checkTogether(s, t)
	}
	return t
}

// service takes from the hub's Service whatever the keys leave open.
func (c *checker) service(name string, s *targetKeys, hub target.Service) target.Service {
	named := c.oneOf(s.Provider.or(hub.Provider), providers.Names()...)
	provider := providers.Get(cmp.Or(named, name))
	route := c.route(s.CAFile, s.ClientCertFile, s.ClientKeyFile)
	if route.CAFile == "" {
		route.CA = transport.Certificates([]byte(hub.CA))
	}
	allowHTTP := c.boolean(s.AllowHTTP) || s.URL.Text == "" // The hub has judged its own url.
	return target.Service{
		Provider:       provider.Name,
		URL:            c.serviceURL(s.URL.or(hub.URL), provider, allowHTTP),
		ProxyAddr:      c.proxyAddress(s.ProxyAddr.or(hub.ProxyAddr)),
		CAFile:         route.CAFile,
		CA:             route.CA,
		ClientCertFile: route.ClientCertFile,
		ClientKeyFile:  route.ClientKeyFile,
		TLSServerName:  c.word(s.TLSServerName.or(hub.TLSServerName)),
		HTTPSProxy:     c.origin(s.HTTPSProxy.or(hub.HTTPSProxy), "http", "https", "socks5"),
		Namespace:      c.word(s.Namespace.or(hub.Namespace)),
		VaultRole:      c.word(s.VaultRole.or(hub.VaultRole)),
		VaultMount:     c.vaultMount(s.VaultMount.or(hub.VaultMount)),
		VaultNamespace: c.word(s.VaultNamespace.or(hub.VaultNamespace)),
		Variables:      c.variables(s.Variables, hub.Variables),
	}
}

// credential picks the kind of credential from the keys.
func (c *checker) credential(name string, s *targetKeys) target.Credential {
	forExchange := []value{
		s.Scopes, s.Token, s.RequireClaims, s.Resource, s.RequestedTokenType, s.Parameters,
		s.SubjectTokenFile, s.SubjectToken,
	}
	static := c.secret("static_token_file", s.StaticTokenFile, s.StaticToken)
	switch {
	case c.boolean(s.Signed):
		c.forbid("has no effect with signed, which makes no exchange", "remove one of the two",
			append(forExchange, s.StaticTokenFile, s.StaticToken)...)
		if !c.isHub() {
			c.wrong(s.Signed, "is only for a hub's own targets", "remove it here, and set it at the hub")
		}
		c.require("a signed target needs the one that the service has generated", s.Audience)
		return target.Credential{Kind: target.Signed, Exchange: exchange.Config{Audience: c.word(s.Audience)}}
	case static.IsSet():
		c.forbid("has no effect with "+static.Setting+", which makes no exchange", "remove one of the two",
			append(forExchange, s.Audience)...)
		return target.Credential{Kind: target.Static, Secret: static}
	case c.asksHub():
		c.forbid("has no effect with a hub, whose own settings decide what the token is",
			"remove it here, and set it at the hub", forExchange...)
		credential := c.shared
		credential.Exchange.Audience = c.word(s.Audience.or(name))
		return credential
	}
	return c.exchanged(name, s)
}

// checkTogether finds the settings that are good by themselves, and do not fit each other.
func (c *checker) checkTogether(s *targetKeys, t target.Spec) {
	provider := providers.Get(t.Provider)
	if !provider.HasContext(t.URL) {
		c.forbid("is only for a target with provider kubernetes and a url", "remove it", s.Namespace)
	}
	if !isHost(t.TLSServerName) {
		c.forbid("is not a host name", "write the name in the server's certificate, without a scheme or a port",
			s.TLSServerName)
	}
	if strings.HasPrefix(t.URL, "http:") {
		c.forbid("has no effect on an http:// url", "use https://, or remove it",
			s.TLSServerName, s.HTTPSProxy, s.ClientCertFile)
		if provider.NeedsTLS && !t.OnlyKey() {
			c.wrong(s.URL, "is http://, to which Kubernetes clients send no credential", "use https://")
		}
	}
	switch {
	case !provider.NeedsLogin:
		c.forbid("has no effect with provider "+provider.Name+", which has no login",
			"set provider to vault, or remove it", s.VaultRole, s.VaultMount, s.VaultNamespace)
	case t.VaultRole == "":
		c.forbid("is set without vault_role", "set vault_role, or remove it", s.VaultMount)
	case t.URL == "":
		c.wrong(s.VaultRole, "is set without url", "set url to Vault's address")
	}
	switch {
	case !t.NeedsBroker():
	case t.ProxyAddr == target.None:
		c.wrong(s.ProxyAddr, "cannot be none: the target is static, and its token never leaves the hub",
			"remove proxy_addr")
	case provider.NeedsLogin && t.VaultRole == "":
		c.wrong(s.ProxyAddr, "cannot work: provider "+provider.Name+" sends its JWT in the body of a login",
			"set vault_role, or remove proxy_addr")
	case t.URL == "":
		c.wrong(s.ProxyAddr, "is set without url", "set url to the service that the proxy leads to")
	}
}
