package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// Tofu is OpenTofu in a root module's folder. Any uid may run it.
func Tofu(t testing.TB, dir string, args ...string) Command {
	t.Helper()
	return Command{Path: SharedTool(t, "tofu"), Args: args, Dir: dir, Env: []string{
		"TF_CLI_CONFIG_FILE=" + TofuConfig(t), "TF_IN_AUTOMATION=1", "TF_INPUT=0", "TF_CLI_ARGS=-no-color",
	}}
}

// TofuConfig returns a value for TF_CLI_CONFIG_FILE that makes OpenTofu take
// the pinned kubernetes and helm providers from a mirror that any uid may read.
// TOFU_PROVIDERS may name a mirror with more.
// Where they are not installed, OpenTofu downloads providers as usual.
func TofuConfig(t testing.TB) string {
	t.Helper()
	pinned := filepath.Join(ToolsDir(), "plugins", "registry.terraform.io")
	providers, err := filepath.Glob(filepath.Join(pinned, "hashicorp", "*", "*", "*", "terraform-provider-*"))
	testkit.Check(t, err)
	if len(providers) == 0 {
		t.Logf("no providers in %s: OpenTofu will download them", pinned)
		return os.DevNull
	}
	mirror := sharedPath(t, "tofu-providers", "")
	for _, provider := range providers {
		testkit.Check(t, linkOrCopy(provider, filepath.Join(mirror, "registry.opentofu.org", provider[len(pinned):])))
	}
	if extra := os.Getenv("TOFU_PROVIDERS"); extra != "" {
		providers, err := filepath.Glob(filepath.Join(extra, "*", "*", "*", "*", "*", "terraform-provider-*"))
		testkit.Check(t, err)
		for _, provider := range providers {
			testkit.Check(t, linkOrCopy(provider, filepath.Join(mirror, provider[len(extra):])))
		}
	}
	return TempFile(t, "mirror.tfrc", fmt.Sprintf("provider_installation {\n  filesystem_mirror {\n    path = %q\n  }\n}\n", mirror))
}

// ExampleRoot copies a root from deploy/iac to a new folder.
func ExampleRoot(t testing.TB, name string) string {
	t.Helper()
	return filepath.Dir(TempFile(t, "main.tf", ReadFile(t, RepoPath("deploy", "iac", name, "main.tf"))))
}

// Under returns the command as the last arguments of another, such as `tokenbroker run --`.
func (c Command) Under(launcher Command) Command {
	c.Path, c.Args = launcher.Path, slices.Concat(launcher.Args, []string{c.Path}, c.Args)
	return c.WithEnv(launcher.Env...)
}
