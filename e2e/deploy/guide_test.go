package deploy_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/e2e/internal/platform"
)

// guideCommand is the block of shell in the guide that holds some words.
func guideCommand(t *testing.T, words string) string { return guideBlock(t, "sh", words) }

func guideBlock(t *testing.T, language, words string) string {
	t.Helper()
	for _, block := range harness.GuideBlocks(t, "tofu-controller.md", language) {
		if strings.Contains(block, words) {
			return block
		}
	}
	t.Fatalf("the guide has no block with %q", words)
	return ""
}

func shell(t *testing.T, p *platform.Platform, script string) string {
	t.Helper()
	return harness.Command{Path: "sh", Args: []string{"-ec", script}, Env: []string{
		"KUBECONFIG=" + p.AdminKubeconfig, "PATH=" + filepath.Dir(harness.Tool(t, "kubectl")) + ":/usr/bin:/bin",
	}}.Output(t)
}
