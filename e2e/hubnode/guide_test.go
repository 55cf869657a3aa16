// Package hubnode_test installs deploy/hub as docs/hub.md says, on a real node.
package hubnode_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func TestMain(m *testing.M) { harness.Main(m) }

// guideBlock is the first example in the guide that holds some words.
func guideBlock(t *testing.T, language, words string) string {
	t.Helper()
	for _, block := range harness.GuideBlocks(t, "hub.md", language) {
		if strings.Contains(block, words) {
			return block
		}
	}
	t.Fatalf("the guide has no block with %q", words)
	return ""
}

// A workspace is a user's folder, with a copy of deploy/.
type workspace struct {
	dir string
	env []string
}

func newWorkspace(t *testing.T, env ...string) workspace {
	t.Helper()
	dir := harness.TempDir(t)
	testkit.Check(t, os.CopyFS(filepath.Join(dir, "deploy"), os.DirFS(harness.RepoPath("deploy"))))
	path := filepath.Dir(harness.Tokenbroker(t)) + ":" + filepath.Dir(harness.Tool(t, "helm")) + ":/usr/bin:/bin"
	return workspace{dir, append(env, "PATH="+path)}
}

func (w workspace) shell(script string) harness.Command {
	return harness.Command{Path: "bash", Args: []string{"-eo", "pipefail", "-c", script}, Dir: w.dir, Env: w.env, Limit: 6 * time.Minute}
}

// follow runs the guide's commands that hold some words.
func (w workspace) follow(t *testing.T, words string) string {
	t.Helper()
	return w.shell(guideBlock(t, "sh", words)).Output(t)
}

// addValues appends to the example values, which end in the list of grants.
func (w workspace) addValues(t *testing.T, lines string) {
	t.Helper()
	const values = "deploy/hub/values.yaml"
	harness.WriteFile(t, w.dir, values, harness.ReadFile(t, filepath.Join(w.dir, values))+lines)
}

func shipped(t *testing.T, name string) string {
	t.Helper()
	return harness.ReadFile(t, harness.RepoPath("deploy", "hub", name))
}

func TestGuideShowsWhatShips(t *testing.T) {
	harness.WantIn(t, shipped(t, "values.yaml"), guideBlock(t, "yaml", "caller: cluster"))
	harness.WantIn(t, shipped(t, "roots/k8s/terraform.yaml"), guideBlock(t, "yaml", "kind: Terraform"))
}

func TestGuideGrantsACIJob(t *testing.T) {
	w := newWorkspace(t)
	callers, grant, _ := strings.Cut(strings.TrimPrefix(guideBlock(t, "yaml", "kind: oidc"), "settings:\n  hub:\n"), "    grants:\n")
	w.addValues(t, grant+callers)
	ask := guideBlock(t, "sh", "--caller ci")
	w.shell(ask).Run(t).WantExit(t, 0, "argocd, forgejo")
	w.shell(strings.Replace(ask, "event_name=push", "event_name=pull_request", 1)).Run(t).WantExit(t, 7, "event_name")
}
