// Package ci_test runs the workflows of deploy/ci, unedited, under act.
package ci_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
)

func TestMain(m *testing.M) { harness.MainOffline(m) }

// A world is what the workflows apply to.
type world struct {
	issuer   *harness.Issuer
	cluster  *harness.Cluster
	apiToken string
}

func TestWorkflows(t *testing.T) {
	w := world{issuer: harness.StartIssuer(t)}
	w.apiToken = w.issuer.Grant(harness.Writer, "kubernetes", "argocd")
	w.cluster = w.issuer.Site.StartCluster(t)
	broker := harness.StartBroker(t, "targets: {kubernetes: {}}", w.issuer.Site.Env(t, w.apiToken)...)
	w.cluster.AwaitTrust(t, broker.Token(t, "kubernetes"))
	broker.Stop()
	t.Run("with secrets", w.withSecrets)
	t.Run("with a hub", w.withHub)
	t.Run("one step", w.oneStep)
	t.Run("a mask by hand", w.maskByHand)
}

func shipped(name string) string { return harness.RepoPath("deploy", "ci", name) }

// takeGreeting checks what a job wrote, and removes it for the next job.
func (w world) takeGreeting(t *testing.T, want string) {
	t.Helper()
	if greeting := w.cluster.Greeting(t); greeting != want {
		t.Errorf("the ConfigMap holds %q", greeting)
	}
	w.cluster.Admin(t, "delete", "configmap", "example").Output(t)
}

// newRepository holds the example root for Kubernetes, and some more files.
func newRepository(t *testing.T, greeting string, files map[string]string) string {
	t.Helper()
	dir := harness.ExampleRoot(t, "k8s")
	harness.WriteFile(t, dir, "terraform.tfvars", `greeting = "`+greeting+`"`)
	for name, content := range files {
		harness.WriteFile(t, dir, name, content)
	}
	git := harness.Command{Path: "git", Dir: dir, Args: []string{"-c", "user.name=test", "-c", "user.email=test@example.com"}}
	git.With("init", "--initial-branch=master").Output(t)
	git.With("remote", "add", "origin", "https://git.example.com/acme/infra.git").Output(t)
	git.With("add", ".").Output(t)
	git.With("commit", "--message=Add the root").Output(t)
	return dir
}

// act runs a workflow for a push, with the steps on this machine. The
// runner trusts the issuer, the cluster and the other roots as it would public CAs.
func (w world) act(t *testing.T, workflow, repository string, roots ...[]byte) harness.Command {
	t.Helper()
	bundle := string(w.issuer.CA) + string(w.cluster.CA)
	for _, root := range roots {
		bundle += string(root)
	}
	tofu := harness.Tofu(t, repository)
	path := strings.Join([]string{filepath.Dir(harness.Tokenbroker(t)), filepath.Dir(tofu.Path), os.Getenv("PATH")}, ":")
	return harness.Command{Path: harness.Tool(t, "act"), Dir: repository, Env: tofu.Env, Args: []string{
		"push", "--workflows", workflow, "--platform", "ubuntu-latest=-self-hosted",
		"--no-cache-server", "--action-offline-mode", "--container-daemon-socket=-",
		// Without this one, act asks gh for the developer's login.
		"--secret", "GITHUB_TOKEN=unused",
	}}.WithEnv("PATH="+path, "SSL_CERT_FILE="+harness.TempFile(t, "roots.pem", bundle),
		"ACT_DISABLE_VERSION_CHECK=1", "DOCKER_HOST=unix://"+filepath.Join(harness.TempDir(t), "none.sock"))
}

func wantNotIn(t *testing.T, what, text string, secrets ...string) {
	t.Helper()
	for i, secret := range secrets {
		if strings.Contains(text, secret) {
			t.Errorf("%s holds secret %d:\n%s", what, i, text)
		}
	}
}

// anyJWT begins the API token, a job's token and every exchanged one.
const anyJWT = "eyJhbGci"
