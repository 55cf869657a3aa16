package ci_test

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/selfsigned"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

const hubSection = `hub:
  url: https://%[1]s
  listen: %[1]s
  tls_cert_file: %[2]s
  tls_key_file: %[3]s
  callers:
    ci: {kind: oidc, issuer_url: %[4]q, ca_file: %[5]q}
  grants:
    - caller: ci
      match: {repository_id: "42", ref: refs/heads/master, event_name: push}
      targets: [kubernetes]
`

func (w world) withHub(t *testing.T) {
	jobs := testkit.Must(devissuer.StartJobs())
	defer jobs.Close()
	certificate, key, err := selfsigned.New("hub")
	testkit.Check(t, err)
	addr := harness.FreeAddr(t)
	settings := "targets:\n" + w.cluster.Target("kubernetes") + fmt.Sprintf(hubSection, addr,
		harness.TempFile(t, "tls.crt", string(certificate)), harness.TempFile(t, "tls.key", string(key)),
		jobs.URL, harness.TempFile(t, "jobs.pem", string(jobs.CA)))
	hub := harness.Command{Path: harness.Tokenbroker(t), Env: w.issuer.Site.Env(t, w.apiToken)}.
		With("hub", "--config", harness.TempFile(t, "hub.yaml", settings)).Start(t)
	hub.AwaitLog(t, `"msg":"ready"`)

	// The broker always asks for the hub's audience, so only a service that ignores this can give it another.
	otherAudience := httptest.NewTLSServer(http.HandlerFunc(func(reply http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(reply, `{"value": %q}`, jobs.Token(devissuer.PushJob(), "https://other.example.com"))
	}))
	defer otherAudience.Close()
	otherCA := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: otherAudience.Certificate().Raw})
	act := w.act(t, shipped("with-hub.yaml"), newRepository(t, "with a hub", nil), certificate, jobs.CA, otherCA).With("--var", "TOKENBROKER_HUB=https://"+addr)

	const noGrant = "the hub does not grant any target to this caller"
	push, before := devissuer.PushJob(), w.issuer.Exchanges("kubernetes")
	for name, c := range map[string]struct {
		job []string
		// told is in the job's log, and logged in the hub's.
		told, logged string
	}{
		"branch":     {jobs.Environ(push.With("ref", "refs/heads/feature")), noGrant, `"ref":"refs/heads/feature"`},
		"repository": {jobs.Environ(push.With("repository_id", "4242")), noGrant, `"repository_id":"4242"`},
		"event":      {jobs.Environ(push.With("event_name", "pull_request_target")), noGrant, `"event_name":"pull_request_target"`},
		"audience":   {append(jobs.Environ(push), "ACTIONS_ID_TOKEN_REQUEST_URL="+otherAudience.URL+"/?api-version=2.0"), "the hub refused this caller's token", "its audience is"},
	} {
		t.Run("another "+name, func(t *testing.T) {
			// On a busy machine act loses the last output of a step that fails, so the step's errors go to a file.
			errors := harness.TempFile(t, "stderr", "")
			redirect := "BASH_ENV=" + harness.TempFile(t, "redirect.sh", "exec 2>>"+errors)
			result := act.WithEnv(c.job...).WithEnv(redirect).Run(t)
			result.WantExit(t, 1, "Job failed")
			told := harness.ReadFile(t, errors)
			harness.WantIn(t, told, c.told)
			hub.AwaitLog(t, c.logged)
			wantNotIn(t, "the log", result.Stdout+result.Stderr+told, anyJWT, "OpenTofu")
		})
	}
	if made := w.issuer.Exchanges("kubernetes") - before; made != 0 {
		t.Errorf("refused jobs caused %d exchanges", made)
	}

	result := act.WithEnv(jobs.Environ(push)...).Run(t)
	result.WantExit(t, 0, "Apply complete", "Job succeeded")
	wantNotIn(t, "the log", result.Stdout+result.Stderr, anyJWT)
	w.takeGreeting(t, "with a hub")
}
