package ci_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
)

const forgejoToken = "0123456789abcdef0123456789abcdef01234567"

// carelessRoot prints its environment to the log and to a file, and then calls Forgejo.
const carelessRoot = `resource "terraform_data" "careless" {
  provisioner "local-exec" {
    command = <<-END
      set -e
      env | tee %q
      tokenbroker token argocd > /dev/null
      curl --silent --show-error --fail --header "Authorization: token $FORGEJO_API_TOKEN" "$FORGEJO_HOST/api/v1/user"
    END
  }
}
`

func (w world) withSecrets(t *testing.T) {
	forgejo := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.Header.Get("Authorization"), " "+forgejoToken) {
			reply.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprintln(reply, "hello from Forgejo")
	}))
	defer forgejo.Close()
	environmentFile := filepath.Join(harness.TempDir(t), "environment")
	repository := newRepository(t, "with secrets", map[string]string{
		"careless.tf": fmt.Sprintf(carelessRoot, environmentFile),
		"tokenbroker.yaml": strings.NewReplacer(
			"https://idm.example.com", w.issuer.URL, "https://kube.example.com:6443", w.cluster.URL, "https://git.example.com", forgejo.URL,
		).Replace(harness.ReadFile(t, shipped("tokenbroker.yaml"))),
	})
	act := w.act(t, shipped("with-secrets.yaml"), repository).With("--secret", "INFRA_FORGEJO_TOKEN="+forgejoToken)

	t.Run("a secret that was never stored", func(t *testing.T) {
		act.Run(t).WantExit(t, 1, "TOKENBROKER_SUBJECT_TOKEN", "Success - Main Stop the broker")
	})

	before := w.issuer.Exchanges("kubernetes")
	result := act.With("--secret", "KANIDM_API_TOKEN="+w.apiToken).Run(t)
	result.WantExit(t, 0, "Apply complete", "hello from Forgejo", "ARGOCD_AUTH_TOKEN=***", "FORGEJO_API_TOKEN=***", "Job succeeded")
	if user := w.cluster.AwaitAudit(t, "create", "configmaps", "example").User; user.Username != "kanidm:tofu-k8s" {
		t.Errorf("the job acted as %+v", user)
	}
	w.takeGreeting(t, "with secrets")
	if made := w.issuer.Exchanges("kubernetes") - before; made != 1 {
		t.Errorf("the job made %d exchanges for one target", made)
	}

	environment := harness.ReadFile(t, environmentFile)
	harness.WantIn(t, environment, "ARGOCD_AUTH_TOKEN=tbk_")
	wantNotIn(t, "a later step's environment", environment, w.apiToken, forgejoToken)
	variable := func(name string) string {
		return regexp.MustCompile(`(?m)^` + name + `=(.+)$`).FindStringSubmatch(environment)[1]
	}
	wantNotIn(t, "the log", result.Stdout+result.Stderr, anyJWT, forgejoToken,
		variable("FORGEJO_API_TOKEN"), variable("ARGOCD_AUTH_TOKEN"))
	harness.Eventually(t, "the broker to stop", func() error {
		if _, err := (harness.API{URL: variable("FORGEJO_HOST")}).Do(http.MethodGet, "/", ""); err == nil {
			return errors.New("its proxy still answers")
		}
		return nil
	})
}
