package harness

import (
	"crypto/rand"
	"net/http"
	"testing"
)

// A Vault is an unsealed development server, over plain HTTP.
type Vault struct {
	*Process
	URL, RootToken string
}

// StartVault returns once Vault is active.
func StartVault(t testing.TB) *Vault {
	t.Helper()
	return StartVaultWith(t, func(_ string, server Command) Command { return server })
}

// StartVaultWith lets the caller change the command that will listen at an address, as to move it into a node.
func StartVaultWith(t testing.TB, change func(addr string, server Command) Command) *Vault {
	t.Helper()
	addr := FreeAddr(t)
	v := &Vault{URL: "http://" + addr, RootToken: rand.Text()}
	v.Process = change(addr, Command{Path: Tool(t, "vault"), Args: []string{
		"server", "-dev", "-dev-no-store-token", "-dev-listen-address=" + addr, "-dev-root-token-id=" + v.RootToken,
		// With clustering, Vault also binds the next port, which may be taken.
		"-config=" + TempFile(t, "vault.hcl", "disable_clustering = true\n"),
	}}).Start(t)
	v.Await(t, "Vault to be active", v.API().Answers("/v1/sys/mounts/secret"))
	return v
}

// API calls Vault as root.
func (v *Vault) API() API {
	return API{URL: v.URL, Header: http.Header{"X-Vault-Token": {v.RootToken}}}
}
