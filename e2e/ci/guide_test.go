package ci_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
)

const guide = "ci.md"

// oneStep runs the guide's single step as a workflow.
func (w world) oneStep(t *testing.T) {
	step := strings.ReplaceAll("\n"+harness.GuideBlock(t, guide, "yaml", "- run:"), "\n", "\n      ")
	workflow := harness.TempFile(t, "apply.yaml", "on: push\njobs:\n  apply:\n    runs-on: ubuntu-latest\n    steps:\n      - uses: actions/checkout@v4"+step)
	repository := newRepository(t, "one step", map[string]string{
		"tokenbroker.yaml": "issuer_url: " + w.issuer.URL + "\ntargets:\n" + w.cluster.Target("kubernetes"),
	})
	w.act(t, workflow, repository).With("--secret", "KANIDM_API_TOKEN="+w.apiToken).Run(t).WantExit(t, 0, "Apply complete")
	w.takeGreeting(t, "one step")
}

// maskByHand runs the guide's lines for a token that a step asks for itself.
func (w world) maskByHand(t *testing.T) {
	shell := harness.Command{Path: "sh", Dir: harness.TempDir(t), Env: append(w.issuer.Site.Env(t, w.apiToken),
		"PATH="+filepath.Dir(harness.Tokenbroker(t))+":"+os.Getenv("PATH"), "TMPDIR="+harness.TempDir(t), "TOKENBROKER_TARGETS=kubernetes")}
	shell.With("-ec", harness.GuideBlock(t, guide, "sh", "add-mask")).Run(t).WantExit(t, 0, "::add-mask::"+anyJWT)
}
