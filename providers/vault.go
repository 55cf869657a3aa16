package providers

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strings"
)

// Vault takes the JWT in the body of a login. With vault_role the broker makes
// that login, and otherwise the tools do.
func init() {
	vault := Provider{
		Name:       "vault",
		Variables:  vaultVariables,
		Programs:   []string{"vault", "bao"},
		CheckBlock: vaultCheckBlock,
		NeedsLogin: true,
		Key:        vaultKey,
		Authorize:  vaultAuthorize,
		Forbids:    true,
		Failure:    vaultFailure,
		Advice:     "set vault_role, and doctor logs in and shows the policies",
	}
	// openbao is also the name of the key provider inside OpenTofu.
	for _, name := range []string{"vault", "openbao"} {
		vault.Blocks = append(vault.Blocks, Block{
			Type: name, Address: "address", AddressVariable: "VAULT_ADDR", TokenVariable: "VAULT_TOKEN",
			JWTLogin: "auth_login_jwt",
			Logins: strings.Fields(`token auth_login auth_login_userpass auth_login_cert auth_login_oidc
				auth_login_token_file auth_login_aws auth_login_azure auth_login_gcp
				auth_login_oci auth_login_kerberos auth_login_radius`),
		})
	}
	vault.Overrides = []string{"VAULT_TOKEN", "VAULT_AGENT_ADDR", "BAO_AGENT_ADDR"}
	for _, prefix := range []string{"VAULT_", "BAO_"} {
		vault.Rivals = append(vault.Rivals, []Rival{
			{prefix + "SKIP_VERIFY", "ca_file", skipsVerification},
			{prefix + "TLS_SERVER_NAME", "tls_server_name", func(a Access, _ string) bool { return a.URL != "" }},
			{prefix + "PROXY_ADDR", "https_proxy", isProxied},
			{prefix + "HTTP_PROXY", "https_proxy", isProxied},
			{prefix + "SRV_LOOKUP", "", isOn},
			// Vault takes a token as a bearer too.
			{prefix + "HEADERS", "", func(_ Access, value string) bool {
				return strings.Contains(strings.ToLower(value), `"authorization"`)
			}},
		}...)
	}
	register(vault)
}

// VAULT_CACERT beats VAULT_CACERT_BYTES and VAULT_CAPATH, and VAULT_PROXY_ADDR beats VAULT_HTTP_PROXY.
func vaultVariables(a Access) map[string]string {
	variables := map[string]string{"TERRAFORM_VAULT_AUTH_JWT": a.Token}
	if a.VaultRole != "" {
		// The provider's child token needs a right of its own, is never renewed, and would not pass the proxy.
		variables = map[string]string{"VAULT_TOKEN": a.Token, "TERRAFORM_VAULT_SKIP_CHILD_TOKEN": "true"}
	} else if cmp.Or(a.Environment["VAULT_TOKEN"], NoToken) == NoToken {
		variables["VAULT_TOKEN"] = NoToken // Without one, the tools take the person's ~/.vault-token or token helper.
	}
	for name, value := range map[string]string{
		"VAULT_ADDR": a.URL, "VAULT_NAMESPACE": a.VaultNamespace, "VAULT_CACERT": a.CAFile,
		"VAULT_PROXY_ADDR": a.HTTPSProxy, "VAULT_TLS_SERVER_NAME": a.TLSServerName,
		"VAULT_CLIENT_CERT": a.ClientCertFile, "VAULT_CLIENT_KEY": a.ClientKeyFile,
	} {
		if value != "" {
			variables[name] = value
		}
	}
	// OpenBao's client prefers each BAO_ variable to its twin, even when empty. One that is
	// absent stays so, or it would beat a VAULT_TOKEN that a script gets by logging in.
	for name := range a.Environment {
		if value, isOurs := variables[strings.Replace(name, "BAO_", "VAULT_", 1)]; isOurs {
			variables[name] = value
		}
	}
	return variables
}

func vaultCheckBlock(a Access, arguments map[string]string) (cause, cure string) {
	switch takesJWT := arguments["auth_login_jwt"] != ""; {
	case takesJWT && a.VaultRole != "":
		return "has auth_login_jwt, but target {target} has vault_role, so the broker logs in and hands out no JWT",
			"remove auth_login_jwt from the block"
	case !takesJWT && a.VaultRole == "" && a.Variables["VAULT_TOKEN"] == "":
		return "has no login, and target {target} has only a JWT to log in with",
			"set vault_role on the target, or add auth_login_jwt to the block"
	}
	return "", ""
}

func vaultKey(r *http.Request) string {
	return cmp.Or(r.Header.Get("X-Vault-Token"), authorizationKey(r))
}

func vaultAuthorize(r *http.Request, credential string) {
	r.Header.Del("Authorization")
	r.Header.Set("X-Vault-Token", credential)
}

func vaultFailure(_ *http.Request, _ int, message string) (http.Header, []byte) {
	body, _ := json.Marshal(map[string][]string{"errors": {message}})
	return http.Header{"Content-Type": {"application/json"}}, body
}
