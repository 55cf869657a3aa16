package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/selfsigned"
)

// Jobs that share a runner and a settings file are still different callers.
func TestAJobMatchesOnlyItsOwnBroker(t *testing.T) {
	const settings = "issuer_url: https://hub.example.com\nissuer_kind: hub\nsubject_token_from: actions\ntargets: {argocd: {}}\n"
	t.Setenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "first-job")
	served := mustLoad(t, settings).Targets[0].Describe(false)
	for job, want := range map[string]bool{"first-job": true, "second-job": false, "": false} {
		t.Setenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN", job)
		if own := mustLoad(t, settings); own.Matches(served, own.Targets[0]) != want {
			t.Errorf("job %q: want a match to be %t", job, want)
		}
	}
}

// Otherwise a command would take the token of a broker with other settings.
func TestEverySettingOfATargetChangesItsFingerprint(t *testing.T) {
	certificate, key, _ := selfsigned.New("a")
	pem := filepath.Join(t.TempDir(), "both.pem")
	if err := os.WriteFile(pem, append(certificate, key...), 0o600); err != nil {
		t.Fatal(err)
	}
	const settings = head + "issuer_kind: generic\nclient_id: a\ntargets: {vault: {url: a, vault_role: a}}\n"
	seen := map[string]string{}
	for _, change := range []string{
		"", "ISSUER_URL=b", "ISSUER_ADDRESS=127.0.0.1:1", "ISSUER_ADDRESS=127.0.0.1:2", "ISSUER_CA_FILE=" + pem,
		"ISSUER_CLIENT_CERT_FILE=" + pem + " ISSUER_CLIENT_KEY_FILE=" + pem, "CLIENT_ID=b", "CLIENT_AUTH=post",
		"CLIENT_SECRET=a", "CLIENT_SECRET=b", "SUBJECT_TOKEN=a", "SUBJECT_TOKEN=b", "SUBJECT_TOKEN_TYPE=jwt",
		"@URL=b", "@CA_FILE=" + pem, "@PROXY_ADDR=none", "@TLS_SERVER_NAME=b", "@HTTPS_PROXY=b", "@VAULT_ROLE=b",
		"@VAULT_MOUNT=b", "@VAULT_NAMESPACE=b", "@VARIABLES=A=b", "@AUDIENCE=b", "@SCOPES=b", "@TOKEN=id",
		"@REQUIRE_CLAIMS=a=b", "@RESOURCE=urn:b", "@PARAMETERS=a=b", "@SUBJECT_TOKEN_FILE=/b", "@STATIC_TOKEN_FILE=/b",
	} {
		variables := strings.Fields(strings.ReplaceAll(change, "@", "TARGET_VAULT_"))
		fingerprint := mustLoad(t, settings, variables...).Targets[0].Describe(false).Fingerprint
		if other, isTaken := seen[fingerprint]; isTaken {
			t.Errorf("%q and %q have one fingerprint", change, other)
		}
		seen[fingerprint] = change
	}
}
