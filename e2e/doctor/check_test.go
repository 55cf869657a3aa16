package doctor_test

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/e2e/internal/platform"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func checkRendered(t *testing.T, folder string) (rendered string, result harness.Result) {
	t.Helper()
	rendered = harness.Command{Path: harness.Tool(t, "kustomize"), Args: []string{"build", folder}}.Output(t)
	return rendered, harness.Command{Path: harness.Tokenbroker(t), Args: []string{"check", "-"}, Stdin: rendered}.Run(t)
}

func TestCheckPassesAllThatShips(t *testing.T) {
	built := 0
	testkit.Check(t, fs.WalkDir(os.DirFS(harness.RepoPath()), "deploy", func(name string, _ fs.DirEntry, err error) error {
		if path.Base(name) != "kustomization.yaml" || strings.Contains(harness.ReadFile(t, harness.RepoPath(name)), "kind: Component") {
			return err
		}
		built++
		t.Run(path.Dir(name), func(t *testing.T) {
			rendered, result := checkRendered(t, harness.RepoPath(path.Dir(name)))
			result.WantExit(t, 0)
			if roots := strings.Count(rendered, "\nkind: Terraform\n"); strings.Count(result.Stdout, "ok: Terraform ") != roots {
				t.Errorf("not all %d roots were checked:\n%s", roots, result.Stdout)
			}
		})
		return err
	}))
	if built == 0 {
		t.Fatal("deploy/ has no kustomization")
	}
}

// releasedRoot is a root as the first release's guide had it written.
const releasedRoot = `apiVersion: infra.contrib.fluxcd.io/v1alpha2
kind: Terraform
metadata:
  name: my-root
  labels: {tokenbroker/sidecar: "true"}
spec:
  path: ./my-root
  runnerPodTemplate:
    spec:
      volumes:
        - {name: tokenbroker-secret, secret: {secretName: my-root-token}}
      initContainers:
        - name: tokenbroker
          env:
            - {name: TOKENBROKER_TARGETS, value: forgejo}
            - {name: TOKENBROKER_TARGET_FORGEJO_URL, value: "https://git.example.com"}
            - {name: TOKENBROKER_TARGET_FORGEJO_STATIC_TOKEN_FILE, value: /var/run/secrets/tokenbroker/token}
`

func TestCheckOnARootWithTheComponent(t *testing.T) {
	for name, c := range map[string]struct {
		from, to string
		exit     int
		words    string
	}{
		"as released":  {"", "", 0, "ok: Terraform my-root; targets: forgejo"},
		"a typo":       {"FORGEJO_URL", "FORGEJO_ULR", 2, "did you mean TOKENBROKER_TARGET_FORGEJO_URL"},
		"no label":     {`tokenbroker/sidecar: "true"`, "", 2, "not the label"},
		"another user": {"      volumes:", "      securityContext: {runAsUser: 1000}\n      volumes:", 2, "the same runAsUser"},
	} {
		t.Run(name, func(t *testing.T) {
			folder := harness.TempDir(t)
			testkit.Check(t, os.CopyFS(path.Join(folder, "component"), os.DirFS(harness.RepoPath("deploy", "component"))))
			harness.WriteFile(t, folder, "kustomization.yaml", "resources: [root.yaml]\ncomponents: [component]\n")
			harness.WriteFile(t, folder, "root.yaml", strings.Replace(releasedRoot, c.from, c.to, 1))
			_, result := checkRendered(t, folder)
			result.WantExit(t, c.exit, c.words)
		})
	}
}

// check works out what the chart makes of a HelmRelease, so the two must give each root the same.
func TestCheckReadsTheReleaseAsTheChartDoes(t *testing.T) {
	chart := harness.Command{Path: harness.Tool(t, "helm"), Args: []string{
		"template", "tokenbroker", harness.RepoPath("deploy", "hub", "chart"), "--namespace=tokenbroker",
		"--values", harness.TempFile(t, "values.yaml", platform.ChartValues(t)),
	}}.Output(t)
	verdicts := func(manifests string) string {
		result := harness.Command{Path: harness.Tokenbroker(t), Stdin: manifests, Args: strings.Fields("check - --caller cluster " +
			"--claim namespace=tofu-k8s-config --claim service_account=tf-runner --claim pod=k8s-config-tf-runner")}.Run(t)
		result.WantExit(t, 0, "gets: kubernetes")
		lines := slices.DeleteFunc(strings.Split(result.Stdout, "\n"), func(line string) bool { return strings.HasPrefix(line, "ok: ") })
		return strings.Join(slices.Sorted(slices.Values(lines)), "\n")
	}
	if ofRelease, ofChart := verdicts(harness.ReadFile(t, harness.RepoPath("deploy", "hub", "release.yaml"))), verdicts(chart); ofRelease != ofChart {
		t.Errorf("the release gives\n%s\nand the chart\n%s", ofRelease, ofChart)
	}
}
