package forgejo_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func TestPodsOwnToken(t *testing.T) {
	t.Parallel()
	onEachForge(t, func(t *testing.T, start func(trust) forge) {
		cluster := harness.StartCluster(t, harness.ClusterOptions{})
		cluster.Apply(t, harness.ReadFile(t, harness.RepoPath("deploy", "trust", "forgejo", "discovery.yaml")))
		cluster.Await(t, "its keys to be public", harness.API{URL: cluster.URL,
			CA: cluster.CA}.Answers("/openid/v1/jwks"))
		f := start(trust{cluster.URL, cluster.CAFile, "system:serviceaccount:default:tf-runner"})
		podToken := func(account string) string {
			cluster.ServiceAccountToken(t, "default", account)
			return strings.TrimSpace(cluster.Admin(t, "create", "token", account, "--audience="+f.audience).Output(t))
		}
		file := harness.TempFile(t, "token", podToken("tf-runner"))
		broker := harness.StartBroker(t, fmt.Sprintf("targets: {forgejo: {url: %q, static_token_file: %q}}", f.url,
			file))
		f.createRepository(t, broker.Command(t, "run", "--"), "iac")
		f.push(t, broker.Command(t, "run", "--"), "iac")

		other := harness.API{URL: f.url, Header: http.Header{"Authorization": {"token " + podToken("other")}}}
		if reply, err := other.Do(http.MethodGet, "/api/v1/user", ""); reply.Status != http.StatusUnauthorized {
			t.Errorf("another ServiceAccount gets %d, %v", reply.Status, err)
		}
	})
}

func TestPodTokenComponent(t *testing.T) {
	t.Parallel()
	user := harness.NewWorkspace(t)
	root := filepath.Join(user.Dir, "deploy", "mine")
	testkit.Check(t, os.Mkdir(root, 0o755))
	harness.WriteFile(t, root, "kustomization.yaml",
		"resources: [../roots/forgejo]\ncomponents: [../trust/forgejo/pod-token]\n")
	rendered := user.Shell("kustomize build deploy/mine").Output(t)
	_, volume, _ := strings.Cut(rendered, "- name: tokenbroker-secret\n")
	harness.WantIn(t, volume, "audience: "+guideAudience, "path: token")
	harness.WantIn(t, rendered, "sizeLimit:", "value: /var/run/secrets/tokenbroker/token")
	if strings.Contains(rendered, "secretName:") {
		t.Errorf("the root still needs a Secret:\n%s", rendered)
	}
}
