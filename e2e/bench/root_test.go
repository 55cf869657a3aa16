package bench_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

const configMap = `
resource "kubernetes_config_map_v1" "map_%d" {
  metadata {
    name      = "example-%[1]d"
    namespace = var.namespace
    labels    = { "app.kubernetes.io/part-of" = "example" }
  }
  data = {
    greeting = "hello from ${var.namespace}"
    number   = %[1]d
  }
}
`

// BenchmarkRoot measures what `run` adds to `tofu plan`. OpenTofu's own time varies by more than that,
// so a program that does nothing stands in for it.
func BenchmarkRoot(b *testing.B) {
	issuer := harness.StartIssuer(b)
	const settings = "targets:\n  kubernetes: {url: https://127.0.0.1:1}\n  argocd: {url: https://127.0.0.1:2}\n"
	env := issuer.Site.Env(b, issuer.Grant(harness.Writer, "kubernetes", "argocd"))
	running := harness.StartBroker(b, settings, env...).Command(b, "run", "--")
	alone := harness.Command{Path: running.Path, Env: env}.
		With("--config", harness.TempFile(b, "tokenbroker.yaml", settings), "--dir", harness.TempDir(b), "run", "--")
	tofu := filepath.Join(harness.TempDir(b), "tofu")
	testkit.Check(b, os.Symlink(harness.Tool(b, "true"), tofu))

	var table report
	for _, size := range []struct {
		resources int
		goal      goal
	}{{1000, atMost(100)}, {10_000, goal{}}} {
		root := harness.TempDir(b)
		harness.WriteFile(b, root, "main.tf", "variable \"namespace\" { default = \"default\" }\nvariable \"context\" {}\n"+
			"provider \"kubernetes\" { config_context = var.context }\n")
		for file := range size.resources / 1000 {
			var resources strings.Builder
			for n := range 1000 {
				fmt.Fprintf(&resources, configMap, file*1000+n)
			}
			harness.WriteFile(b, root, fmt.Sprintf("maps%d.tf", file), resources.String())
		}
		plan := harness.Command{Path: tofu, Args: []string{"-chdir=" + root, "plan", "-var=context=kubernetes"}, Env: []string{"PATH=" + filepath.Dir(tofu)}}
		times := medians(21, wholeProcess(b, plan), wholeProcess(b, plan.Under(running)), wholeProcess(b, plan.Under(alone)))
		measure := fmt.Sprintf("`run -- tofu plan` on %d resources, ms added", size.resources)
		table.state(measure+", with a running broker", times[1]-times[0], size.goal)
		table.state(measure+", with a private broker", times[2]-times[0], size.goal)
	}
	table.print(b, "tokenbroker")
}
