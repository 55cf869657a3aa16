package deploy_test

import (
	"slices"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/e2e/internal/platform"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// Flux takes the image's tag from the tagged commit's chart, so a tag that differs would install another image.
func TestReleaseRefusesATagThatTheChartLacks(t *testing.T) {
	type step struct{ Name, Run string }
	var workflow struct {
		Jobs struct{ Release struct{ Steps []step } }
	}
	testkit.Check(t, yaml.Unmarshal([]byte(harness.ReadFile(t, harness.RepoPath(".github/workflows/release.yaml"))),
		&workflow))
	steps := workflow.Jobs.Release.Steps
	script := steps[slices.IndexFunc(steps, func(s step) bool { return s.Name == "Check the tag" })].Run
	check := harness.Command{Path: "bash", Args: []string{"-ec", script}, Dir: harness.RepoPath()}.
		WithEnv("IMAGE=registry.example.com/tokenbroker", "VERSION="+platform.ChartVersion(t))
	check.Run(t).WantExit(t, 0)
	check.WithEnv("VERSION=v99.0.0").Run(t).WantExit(t, 1, "Set appVersion")
	check.WithEnv("IMAGE=").Run(t).WantExit(t, 1, "variable IMAGE")
}
