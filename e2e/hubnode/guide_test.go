// Package hubnode_test installs deploy/hub as docs/hub.md says, on a real node.
package hubnode_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// guideBlock is the first example in the guide that holds some words.
func guideBlock(t *testing.T, language, words string) string {
	t.Helper()
	return harness.GuideBlock(t, "hub.md", language, words)
}

type workspace struct{ harness.Workspace }

func newWorkspace(t *testing.T, env ...string) workspace {
	t.Helper()
	return workspace{harness.NewWorkspace(t, env...)}
}

// follow runs the guide's commands that hold some words.
func (w workspace) follow(t *testing.T, words string) string {
	t.Helper()
	return w.Shell(guideBlock(t, "sh", words)).Output(t)
}

// addValues appends to the example values, which end in the list of grants.
func (w workspace) addValues(t *testing.T, lines string) {
	t.Helper()
	const values = "deploy/hub/values.yaml"
	harness.WriteFile(t, w.Dir, values, harness.ReadFile(t, filepath.Join(w.Dir, values))+lines)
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
	w.Shell(ask).Run(t).WantExit(t, 0, "argocd, forgejo")
	w.Shell(strings.Replace(ask, "event_name=push", "event_name=pull_request", 1)).Run(t).WantExit(t, 7, "event_name")
}
