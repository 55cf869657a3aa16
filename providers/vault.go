package providers

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// Vault takes the JWT in the body of a login. With vault_role the broker makes
// that login, and otherwise the tools do.
func init() {
	register(Provider{
		Name:       "vault",
		Variables:  vaultVariables,
		Overrides:  []string{"VAULT_TOKEN", "VAULT_AGENT_ADDR"},
		Rivals:     vaultRivals,
		CheckBlock: vaultCheckBlock,
		Programs:   []string{"vault"},
		NeedsLogin: true,
		Key:        vaultKey,
		Authorize:  vaultAuthorize,
		Forbids:    true,
		Failure:    vaultFailure,
		Advice:     "set vault_role, and doctor logs in and shows the policies",
	})
}

// VAULT_CACERT beats VAULT_CACERT_BYTES and VAULT_CAPATH, and VAULT_PROXY_ADDR beats VAULT_HTTP_PROXY.
func vaultVariables(a Access) map[string]string {
	variables := map[string]string{"TERRAFORM_VAULT_AUTH_JWT": a.Token}
	if a.LoggedIn {
		// The provider's child token needs a right of its own, is never renewed, and would not pass the proxy.
		variables = map[string]string{"VAULT_TOKEN": a.Token, "TERRAFORM_VAULT_SKIP_CHILD_TOKEN": "true"}
	}
	if a.URL != nil {
		variables["VAULT_ADDR"] = a.URL.String()
	}
	for name, value := range map[string]string{
		"VAULT_CACERT": a.CAFile, "VAULT_TLS_SERVER_NAME": a.TLSServerName, "VAULT_PROXY_ADDR": a.HTTPSProxy,
		"VAULT_CLIENT_CERT": a.ClientCertFile, "VAULT_CLIENT_KEY": a.ClientKeyFile,
	} {
		if value != "" {
			variables[name] = value
		}
	}
	return variables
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

func vaultRivals(a Access, c Call) []Conflict {
	conflicts := unverified(a, c, "VAULT_SKIP_VERIFY")
	if a.TLSServerName == "" && a.URL != nil {
		conflicts = append(conflicts, replaced(a, c, "VAULT_TLS_SERVER_NAME", "tls_server_name")...)
	}
	if a.Proxied {
		conflicts = slices.Concat(conflicts, replaced(a, c, "VAULT_PROXY_ADDR", "https_proxy"), replaced(a, c, "VAULT_HTTP_PROXY", "https_proxy"))
	}
	if isOn(c.Environment["VAULT_SRV_LOOKUP"]) {
		conflicts = append(conflicts, Overridden("VAULT_SRV_LOOKUP", a.Target))
	}
	// Vault takes a token as a bearer too.
	if strings.Contains(strings.ToLower(c.Environment["VAULT_HEADERS"]), `"authorization"`) {
		conflicts = append(conflicts, Overridden("VAULT_HEADERS", a.Target))
	}
	return append(conflicts, vaultLoginRivals(a, c)...)
}

// vaultLoginRivals finds the login that a person has left. The CLI falls back
// on it unless VAULT_TOKEN is set, and so does a provider block without a login.
func vaultLoginRivals(a Access, c Call) []Conflict {
	fallsBack := func(b Block) bool { return b.isProvider("vault") && !vaultLogsIn(b) }
	if c.Environment["VAULT_TOKEN"] != "" || c.OnlyOpenTofu && !slices.ContainsFunc(c.Blocks, fallsBack) {
		return nil
	}
	message := "%s, so Vault's tools would act as you and not as target " + a.Target
	settings := cmp.Or(c.Environment["VAULT_CONFIG_PATH"], c.homeFile(".vault"))
	if rest, inHome := strings.CutPrefix(settings, "~/"); inHome {
		settings = c.homeFile(rest)
	}
	if regexp.MustCompile(`(?m)^[^#/]*token_helper"?\s*[=:]\s*"[^"]`).MatchString(contentOf(settings)) {
		return stop(fmt.Sprintf(message, settings+" names a token helper"), "set vault_role on the target, or set VAULT_CONFIG_PATH=/dev/null")
	}
	if token := c.homeFile(".vault-token"); strings.TrimSpace(contentOf(token)) != "" {
		return stop(fmt.Sprintf(message, token+" holds a login"), "set vault_role on the target, move that file away, or leave the target out with --target")
	}
	return nil
}

func vaultLogsIn(b Block) bool {
	for name := range b.Arguments {
		if strings.HasPrefix(name, "auth_login") {
			return true
		}
	}
	return b.sets("token")
}

func vaultCheckBlock(a Access, c Call, b Block) []Conflict {
	usesJWT := b.sets("auth_login_jwt") && !b.sets("auth_login_jwt.jwt") && c.Environment["TERRAFORM_VAULT_AUTH_JWT"] == a.Token
	usesToken := !vaultLogsIn(b) && c.Environment["VAULT_TOKEN"] == a.Token
	switch {
	case !b.isProvider("vault"):
		return nil
	case a.LoggedIn && b.sets("auth_login_jwt") && !b.sets("auth_login_jwt.jwt") && !a.namesAnother(b.Arguments["address"]):
		return stop(fmt.Sprintf("%s has auth_login_jwt, but target %s has vault_role, so the broker logs in and hands out no JWT", b, a.Target),
			"remove auth_login_jwt from the block")
	case a.LoggedIn && a.Proxied && vaultLogsIn(b) && b.Arguments["address"] == "":
		return stop(fmt.Sprintf("%s has a login of its own and no address, so it would go to the proxy of target %s, which takes only its key", b, a.Target),
			"remove the login to use the target, or set address in the block")
	case !usesJWT && !usesToken:
		return nil
	case a.namesAnother(b.Arguments["address"]):
		return sentElsewhere(a, b, "address", "jwt or token")
	}
	return skipsVerification(a, b, "skip_tls_verify")
}
