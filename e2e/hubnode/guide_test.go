// Package hubnode_test renders the chart, and installs it as docs/chart.md says, on a real node.
package hubnode_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/e2e/internal/platform"
)

func TestMain(m *testing.M) { harness.Main(m) }

// guideBlock is the first example in the guide that holds some words.
func guideBlock(t *testing.T, language, words string) string {
	t.Helper()
	return harness.GuideBlock(t, "chart.md", language, words)
}

func shipped(t *testing.T, name string) string {
	t.Helper()
	return harness.ReadFile(t, harness.RepoPath("deploy", "hub", name))
}

func TestGuideNeedsOneShortFileAndEightCommands(t *testing.T) {
	if lines := strings.Count(shipped(t, "release.yaml"), "\n"); lines > 60 {
		t.Errorf("the file has %d lines", lines)
	}
	install, _, _ := strings.Cut(harness.ReadFile(t, harness.RepoPath("docs", "chart.md")), "\n### ")
	build := harness.GuideBlock(t, "sidecar.md", "sh", "buildx")
	// A command's further lines are indented, or end its loop.
	if commands := regexp.MustCompile(`(?m)^(docker|kubectl|helm|kanidm|for|tokenbroker) `).
		FindAllString(build+install, -1); len(commands) > 8 {
		t.Errorf("the guide has %d commands", len(commands))
	}
	version := platform.ChartVersion(t)
	harness.WantIn(t, build, "tokenbroker:"+version+" ")
	harness.WantIn(t, shipped(t, "release.yaml"), "{tag: "+version+"}", "reconcileStrategy: Revision")
}
