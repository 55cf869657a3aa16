package harness

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/devissuer"
)

// VaultWriter is the account that the shipped role vault-config is for.
var VaultWriter = devissuer.Account{Name: "tofu-vault", Groups: []string{"vault_writers"}}

func shippedForVault(t testing.TB, name string) string {
	t.Helper()
	return ReadFile(t, RepoPath("deploy", "trust", "vault", name))
}

// Trust enables the JWT method with the shipped settings, for the issuer at a site.
func (v *Vault) Trust(t testing.TB, site Site) {
	t.Helper()
	v.API().Call(t, http.MethodPost, "/v1/sys/auth/jwt", `{"type":"jwt"}`)
	v.API().Call(t, http.MethodPost, "/v1/auth/jwt/config", strings.NewReplacer(
		"https://idm.example.com", site.URL, "{", fmt.Sprintf(`{"oidc_discovery_ca_pem":%q,`, site.CA),
	).Replace(shippedForVault(t, "config.json")))
}

// AddRole adds the shipped role vault-config and its policy, under a name and with more fields of JSON.
func (v *Vault) AddRole(t testing.TB, name string, fields ...string) {
	t.Helper()
	v.API().Call(t, http.MethodPost, "/v1/sys/policies/acl/vault-config", Encode(map[string]string{"policy": shippedForVault(t, "vault-config.hcl")}))
	v.API().Call(t, http.MethodPost, "/v1/auth/jwt/role/"+name, shippedForVault(t, "vault-config.json"))
	if len(fields) > 0 {
		v.API().Call(t, http.MethodPost, "/v1/auth/jwt/role/"+name, `{"role_type":"jwt",`+strings.Join(fields, ",")+"}")
	}
}

// A VaultToken is what Vault knows of a token. Times are in seconds.
type VaultToken struct {
	Accessor string
	Policies []string
	Created  int64 `json:"creation_time"`
	Renewed  int64 `json:"last_renewal_time"`
}

// Logins lists the tokens that are valid now, but for the root token.
func (v *Vault) Logins(t testing.TB) (tokens []VaultToken) {
	t.Helper()
	listed := Decode[struct{ Data struct{ Keys []string } }](t, v.API().Call(t, "LIST", "/v1/auth/token/accessors", ""))
	for _, accessor := range listed.Data.Keys {
		reply, err := v.API().Do(http.MethodPost, "/v1/auth/token/lookup-accessor", Encode(map[string]string{"accessor": accessor}))
		if err != nil || reply.Status >= http.StatusInternalServerError {
			t.Fatalf("looking up a token: %v %s", err, reply.Body)
		}
		if token := Decode[struct{ Data VaultToken }](t, reply.Body).Data; reply.Status == http.StatusOK && !slices.Contains(token.Policies, "root") {
			tokens = append(tokens, token)
		}
	}
	return tokens
}

// WantLogins fails the test unless so many tokens are valid.
func (v *Vault) WantLogins(t testing.TB, want int) []VaultToken {
	t.Helper()
	tokens := v.Logins(t)
	if len(tokens) != want {
		t.Fatalf("%d Vault tokens are valid, want %d: %+v", len(tokens), want, tokens)
	}
	return tokens
}

// Greeting is what the example root has written.
func (v *Vault) Greeting(t testing.TB) string {
	t.Helper()
	return Decode[struct {
		Data struct{ Data struct{ Greeting string } }
	}](t, v.API().Call(t, http.MethodGet, "/v1/secret/data/tofu/example", "")).Data.Data.Greeting
}
