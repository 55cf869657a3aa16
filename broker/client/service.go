package client

// A Service says where a target is and how tools reach it. The settings, the
// hub's reply, the socket and the providers all use this one struct. Each field
// is the setting that its JSON name spells.
type Service struct {
	Provider string `json:"provider"`
	// URL has no trailing slash. It is empty for a target that only yields tokens.
	URL string `json:"url,omitempty"`
	// ProxyAddr is an address, "none", or empty to leave the choice to the broker.
	ProxyAddr string `json:"proxy_addr,omitempty"`
	// CAFile holds the roots that URL needs, if it needs any. A hub sends them in CA, as PEM.
	CAFile         string `json:"ca_file,omitempty"`
	CA             string `json:"ca,omitempty"`
	TLSServerName  string `json:"tls_server_name,omitempty"`
	HTTPSProxy     string `json:"https_proxy,omitempty"`
	ClientCertFile string `json:"client_cert_file,omitempty"`
	ClientKeyFile  string `json:"client_key_file,omitempty"`
	// Namespace is the default namespace of a Kubernetes target's context.
	Namespace string `json:"namespace,omitempty"`
	// VaultRole, if set, means that the token is a Vault token from a login with this role.
	VaultRole      string `json:"vault_role,omitempty"`
	VaultMount     string `json:"vault_mount,omitempty"`
	VaultNamespace string `json:"vault_namespace,omitempty"`
	// Variables maps the name of a variable to its template, or to "none".
	Variables map[string]string `json:"variables,omitempty"`
}
