package harness

import (
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/devissuer"
)

// An Issuer is the built-in stand-in for Kanidm.
type Issuer struct {
	*devissuer.Issuer
	CAFile string
}

// StartIssuer starts an issuer with no accounts or clients.
func StartIssuer(t testing.TB) *Issuer {
	t.Helper()
	issuer, err := devissuer.Start()
	Check(t, err)
	t.Cleanup(issuer.Close)
	return &Issuer{Issuer: issuer, CAFile: TempFile(t, "issuer-ca.pem", string(issuer.CA))}
}

// Env holds the broker's settings for this issuer and an API token, which it saves in a file.
func (iss *Issuer) Env(t testing.TB, apiToken string) []string {
	t.Helper()
	return []string{
		"TOKENBROKER_ISSUER_URL=" + iss.URL,
		"TOKENBROKER_ISSUER_CA_FILE=" + iss.CAFile,
		"TOKENBROKER_SUBJECT_TOKEN_FILE=" + TempFile(t, "api-token", apiToken),
	}
}
