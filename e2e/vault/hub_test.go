package vault_test

import (
	"fmt"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/hubtest"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func TestThroughAHubEachCallerHasItsOwnToken(t *testing.T) {
	t.Parallel()
	w, site := &world{Vault: harness.StartVault(t)}, hubtest.NewSite(t, harness.FreeAddr(t))
	site.Write("vault.token", site.Kanidm.Grant(harness.VaultWriter, "vault"))
	w.Trust(t, harness.Site{URL: site.Kanidm.URL, CA: site.Kanidm.CA})
	w.AddRole(t, "vault-config")
	site.Edit("targets:\n", fmt.Sprintf("targets:\n  vault: {url: %s, vault_role: vault-config, subject_token_file: vault.token}\n", w.URL))
	site.Edit("targets: [kubernetes]", "targets: [vault]")
	hub := harness.StartHub(t, site)
	caller := func(tokenFile string) []string {
		return []string{
			"TOKENBROKER_ISSUER_KIND=hub", "TOKENBROKER_ISSUER_URL=" + site.URL, "TOKENBROKER_ISSUER_CA_FILE=" + site.CAFile,
			"TOKENBROKER_SUBJECT_TOKEN_FILE=" + tokenFile,
		}
	}

	podToken := harness.TempFile(t, "token", site.PodToken("stays"))
	stays := harness.StartBroker(t, "", caller(podToken)...)
	token := stays.Token(t, "vault")
	w.env = caller(harness.TempFile(t, "token", site.PodToken("ends")))
	cli(t, "kv", "put", "secret/tofu/example", "greeting=hello").Under(w.alone(t, "run", "--")).Output(t)
	stays.Command(t, "doctor").Run(t).WantExit(t, 0, "policies: default, vault-config")
	if w.WantLogins(t, 1); !w.accepts(t, token) {
		t.Fatal("one caller's end revoked another's token")
	}

	// The kubelet rotates a pod's own token, and tools go on with the Vault token that they have read.
	testkit.Write(t, podToken, site.PodToken("stays-with-a-new-token"))
	stays.AwaitLog(t, "renewed the token")
	if hub.Stop(); stays.Token(t, "vault") != token || !w.accepts(t, token) {
		t.Error("the token did not outlast the rotation and the hub")
	}
	stays.Stop()
	w.WantLogins(t, 0)
}
