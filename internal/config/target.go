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
	Variables      value `yaml:"variables" form:"pairs"`

	// These fill its Credential.
	StaticTokenFile    value `yaml:"static_token_file" split_words:"true"`
	StaticToken        value `yaml:"-" variable:"static_token" split_words:"true"`
	Signed             value `yaml:"signed"`
	Audience           value `yaml:"audience"`
	Scopes             value `yaml:"scopes" form:"list"`
	Token              value `yaml:"token"`
	RequireClaims      value `yaml:"require_claims" form:"pairs" split_words:"true"`
	Resource           value `yaml:"resource"`
	RequestedTokenType value `yaml:"requested_token_type" split_words:"true"`
	Parameters         value `yaml:"parameters" form:"pairs"`
	SubjectTokenFile   value `yaml:"subject_token_file" split_words:"true"`
	SubjectToken       value `yaml:"-" variable:"subject_token" split_words:"true"`
}

// target is the one validation of a target. For one of a hub's, granted is what the hub says of it, once that is known.
func (c *checker) target(name string, s *targetKeys, shared target.Credential, granted *hubwire.Target) target.Spec {
	t := target.Spec{Name: name, Credential: c.credential(name, s, shared)}
	if granted == nil {
		t.Service = c.service(name, s, target.Service{})
	} else {
		s = s.namedAtHub(granted.Name)
		if t.Service = c.service(name, s, granted.Service); granted.Static {
			t.Credential.Kind = target.Relayed
		}
	}
	// Whether the settings fit together can be judged only once the hub has filled in what is missing.
	if granted != nil || t.Credential.Kind != source.FromHub {
		c.checkTogether(s, t)
	}
	return t
}

// namedAtHub is a copy in which each key that is not set gives the hub as its place.
func (s targetKeys) namedAtHub(name string) *targetKeys {
	for _, f := range fieldsOf(&s) {
		if f.text == "" && f.pairs == nil {
			f.where = f.key + " of target " + name + " at the hub"
		}
	}
	return &s
}

// or fills in a value that is not set.
func (v value) or(text string) value {
	v.text = cmp.Or(v.text, text)
	return v
}

// service takes from the hub's Service whatever the keys leave open.
func (c *checker) service(name string, s *targetKeys, hub target.Service) target.Service {
	provider := providers.Get(cmp.Or(c.oneOf(s.Provider.or(hub.Provider), providers.Names()...), providers.ForTarget(name).Name))
	route := c.route(s.CAFile, s.ClientCertFile, s.ClientKeyFile)
	if route.CAFile == "" {
		route.CA = transport.Certificates([]byte(hub.CA))
	}
	allowHTTP := c.boolean(s.AllowHTTP) || s.URL.text == "" // The hub has judged its own url.
	return target.Service{
		Provider:       provider.Name,
		URL:            c.serviceURL(s.URL.or(hub.URL), provider, allowHTTP),
		ProxyAddr:      c.proxyAddress(s.ProxyAddr.or(hub.ProxyAddr)),
		CAFile:         route.CAFile,
		CA:             route.CA,
		ClientCertFile: route.ClientCertFile,
		ClientKeyFile:  route.ClientKeyFile,
		TLSServerName:  c.serverName(s.TLSServerName.or(hub.TLSServerName)),
		HTTPSProxy:     c.tunnel(s.HTTPSProxy.or(hub.HTTPSProxy)),
		Namespace:      c.word(s.Namespace.or(hub.Namespace)),
		VaultRole:      c.word(s.VaultRole.or(hub.VaultRole)),
		VaultMount:     c.vaultMount(s.VaultMount.or(hub.VaultMount)),
		VaultNamespace: c.word(s.VaultNamespace.or(hub.VaultNamespace)),
		Variables:      c.variables(s.Variables, hub.Variables),
	}
}

// credential picks the kind of credential from the keys.
func (c *checker) credential(name string, s *targetKeys, shared target.Credential) target.Credential {
	forExchange := []value{
		s.Scopes, s.Token, s.RequireClaims, s.Resource, s.RequestedTokenType, s.Parameters, s.SubjectTokenFile, s.SubjectToken,
	}
	switch static, isSigned := c.secret("static_token_file", s.StaticTokenFile, s.StaticToken), c.boolean(s.Signed); {
	case isSigned:
		c.unset("has no effect with signed, which makes no exchange", "remove one of the two",
			append(forExchange, s.StaticTokenFile, s.StaticToken)...)
		if !c.isHub {
			c.fail(s.Signed.wrong("is only for a hub's own targets", "remove it here, and set it at the hub"))
		} else if s.Audience.text == "" {
			c.fail(s.Signed.wrong("is set without audience", "set audience to the one that the service has generated"))
		}
		return target.Credential{Kind: target.Signed, Exchange: exchange.Config{Audience: c.word(s.Audience)}}
	case static.IsSet():
		c.unset("has no effect with "+static.Setting+", which makes no exchange", "remove one of the two",
			append(forExchange, s.Audience)...)
		return target.Credential{Kind: target.Static, Secret: static}
	case shared.Kind == source.FromHub:
		c.unset("has no effect with a hub, whose own settings decide what the token is",
			"remove it here, and set it at the hub", forExchange...)
		shared.Exchange.Audience = cmp.Or(c.word(s.Audience), name)
		return shared
	}
	return c.exchanged(name, s, shared)
}

// checkTogether finds the settings that are good by themselves, and do not fit each other.
func (c *checker) checkTogether(s *targetKeys, t target.Spec) {
	provider := providers.Get(t.Provider)
	if !provider.HasContext(t.URL) {
		c.unset("is only for a target with provider kubernetes and a url", "remove it", s.Namespace)
	}
	if strings.HasPrefix(t.URL, "http:") {
		c.unset("has no effect on an http:// url", "use https://, or remove it", s.TLSServerName, s.HTTPSProxy, s.ClientCertFile)
		if provider.NeedsTLS && !t.OnlyKey() {
			c.fail(s.URL.wrong("is http://, to which Kubernetes clients send no credential", "use https://"))
		}
	}
	switch {
	case !provider.NeedsLogin:
		c.unset("has no effect with provider "+provider.Name+", which has no login", "set provider to vault, or remove it",
			s.VaultRole, s.VaultMount, s.VaultNamespace)
	case t.VaultRole == "":
		c.unset("is set without vault_role", "set vault_role, or remove it", s.VaultMount)
	case t.URL == "":
		c.fail(s.VaultRole.wrong("is set without url", "set url to Vault's address"))
	}
	switch {
	case !t.NeedsBroker():
	case t.ProxyAddr == target.None:
		c.fail(s.ProxyAddr.wrong("cannot be none: the target is static, and its token never leaves the hub", "remove proxy_addr"))
	case provider.NeedsLogin && t.VaultRole == "":
		c.fail(s.ProxyAddr.wrong("cannot work: provider "+provider.Name+" sends its JWT in the body of a login",
			"set vault_role, or remove proxy_addr"))
	case t.URL == "":
		c.fail(s.ProxyAddr.wrong("is set without url", "set url to the service that the proxy leads to"))
	}
}
