package providers

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/tokenbroker/tokenbroker/broker/client"
)

// Vault takes the JWT in the body of a login. With vault_role the broker makes
// that login, and otherwise the tools do.
func init() {
	block := Block{
		Type: "vault", Address: "address", AddressVariable: "VAULT_ADDR", TokenVariable: "VAULT_TOKEN",
		JWTLogin: "auth_login_jwt",
		Logins: strings.Fields(`token auth_login auth_login_userpass auth_login_cert auth_login_oidc
			auth_login_token_file auth_login_aws auth_login_azure auth_login_gcp
			auth_login_oci auth_login_kerberos auth_login_radius`),
	}
	twin := block
	twin.Type = "openbao" // It is also the name of the key provider inside OpenTofu.
	register(Provider{
		Name:       "vault",
		Variables:  vaultVariables,
		Overrides:  vaultOverrides,
		Programs:   []string{"vault", "bao"},
		Blocks:     []Block{block, twin},
		CheckBlock: vaultCheckBlock,
		NeedsLogin: true,
		KeyHeader:  "X-Vault-Token",
		Authorize:  vaultAuthorize,
		Forbids:    true,
		Failure:    vaultFailure,
		Advice:     "set vault_role, and doctor logs in and shows the policies",
	})
}

// vaultName is the variable in whose place OpenBao's client reads one that starts with BAO_.
func vaultName(variable string) string { return strings.Replace(variable, "BAO_", "VAULT_", 1) }

func vaultOverrides(a Access, name, value string) bool {
	switch vaultName(name) {
	case "VAULT_TOKEN", "VAULT_AGENT_ADDR":
		return value != NoToken
	case "VAULT_SKIP_VERIFY":
		return a.Upstream == "" && isOn(value) // A proxy verifies the service by itself.
	case "VAULT_TLS_SERVER_NAME":
		return a.URL != ""
	case "VAULT_PROXY_ADDR", "VAULT_HTTP_PROXY":
		return a.Upstream != ""
	case "VAULT_SRV_LOOKUP":
		return isOn(value)
	case "VAULT_HEADERS": // Vault takes a token as a bearer too.
		return strings.Contains(strings.ToLower(value), `"authorization"`)
	}
	return false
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
		if value, isOurs := variables[vaultName(name)]; isOurs {
			variables[name] = value
		}
	}
	return variables
}

func vaultCheckBlock(t client.Target, arguments map[string]string) (cause, cure string) {
	switch takesJWT := arguments["auth_login_jwt"] != ""; {
	case takesJWT && t.VaultRole != "":
		return "has auth_login_jwt, but target {target} has vault_role, so the broker logs in and hands out no JWT",
			"remove auth_login_jwt from the block"
	case !takesJWT && t.VaultRole == "" && t.Variables["VAULT_TOKEN"] == "":
		return "has no login, and target {target} has only a JWT to log in with",
			"set vault_role on the target, or add auth_login_jwt to the block"
	}
	return "", ""
}

func vaultAuthorize(r *http.Request, credential string) {
	r.Header.Del("Authorization")
	r.Header.Set("X-Vault-Token", credential)
}

func vaultFailure(_ *http.Request, _ int, message string) (http.Header, []byte) {
	body, _ := json.Marshal(map[string][]string{"errors": {message}})
	return http.Header{"Content-Type": {"application/json"}}, body
}
