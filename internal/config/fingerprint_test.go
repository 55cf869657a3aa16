package config

import (
	"os"
	"path/filepath"
	"testing"
)

const fixedCA = `-----BEGIN CERTIFICATE-----
MIIBLjCB4aADAgECAhRAUOn1cLa/gOWHAapJPwawkuoX9DAFBgMrZXAwDTELMAkG
A1UEAwwCY2EwHhcNMjYxMjI1MTU0NTMwWhcNMjYxMjI2MTU0NTMwWjANMQswCQYD
VQQDDAJjYTAqMAUGAytlcAMhAHepG4Akgb/IzxFXRqQ4K0jQeE0HgdkgSz0OjkGx
GVAjo1MwUTAdBgNVHQ4EFgQUpW/RXWL8SvOBYpu2vHDTq05greUwHwYDVR0jBBgw
FoAUpW/RXWL8SvOBYpu2vHDTq05greUwDwYDVR0TAQH/BAUwAwEB/zAFBgMrZXAD
QQDFwoHI5cK6INpdzID+U/wCYWZi5aQ5fwiPFqsWoS17BC0FpmCSq2jh5mnB7z47
KhYKqo7noGgy2PWHpj69PCUN
-----END CERTIFICATE-----
`

// A command uses a running broker only if their fingerprints match, so the
// settings of the first release must keep the values that it gave them.
func TestFingerprintsOfTheFirstRelease(t *testing.T) {
	ca := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(ca, []byte(fixedCA), 0o600); err != nil {
		t.Fatal(err)
	}
	generic := head + `issuer_kind: generic
client_id: tofu
client_secret_file: /secrets/client
subject_token_type: jwt
targets:
  api: {audience: none, resource: "urn:api", scopes: none, requested_token_type: id_token, token: id}
  empty: {scopes: [], require_claims: {}}
`
	for _, c := range []struct {
		yaml, variable, target, want string
	}{
		{example, "", "kubernetes", "a581b2a0436a60b6651013a9"},
		{example, "", "argocd", "7182c1e0c9508826366b6c5e"},
		{example, "", "my-git", "334929d75a8771f95b1ef5dc"},
		{example, "TARGET_ARGOCD_CA_FILE=" + ca, "argocd", "b2db5faf9e100becec379933"},
		{example, "SUBJECT_TOKEN=" + secret, "kubernetes", "3e06078686dc673b430c8add"},
		{example, "TARGET_KUBERNETES_SUBJECT_TOKEN_FILE=/secrets/other", "kubernetes", "7127689738fbda8f4d27c3b2"},
		{generic, "", "api", "6e949e870d2692c9c5d4e85d"},
		{generic, "", "empty", "a2c42ae4ae3d44684bb876cb"},
	} {
		target, err := mustLoad(t, c.yaml, c.variable).Select([]string{c.target})
		if got := target[0].Fingerprint(); err != nil || got != c.want {
			t.Errorf("%s with %.30q: got %s, %v; want %s", c.target, c.variable, got, err, c.want)
		}
	}
}

// Jobs that share a runner and a settings file are still different callers.
func TestAJobMatchesOnlyItsOwnBroker(t *testing.T) {
	const settings = "issuer_url: https://hub.example.com\nissuer_kind: hub\nsubject_token_from: actions\ntargets: {argocd: {}}\n"
	t.Setenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "first-job")
	served := mustLoad(t, settings).Targets[0].Describe()
	for job, want := range map[string]bool{"first-job": true, "second-job": false, "": false} {
		t.Setenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN", job)
		if own := mustLoad(t, settings); own.Matches(served, own.Targets[0]) != want {
			t.Errorf("job %q: want a match to be %t", job, want)
		}
	}
}
