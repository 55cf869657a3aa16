package harness

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// GuideBlocks returns the code blocks in this language of a guide in docs.
func GuideBlocks(t testing.TB, guide, language string) []string {
	t.Helper()
	var blocks []string
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(ReadFile(t, RepoPath("docs", guide)), -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

// GuideBlock is the first of a guide's blocks that holds some words.
func GuideBlock(t testing.TB, guide, language, words string) string {
	t.Helper()
	for _, block := range GuideBlocks(t, guide, language) {
		if strings.Contains(block, words) {
			return block
		}
	}
	t.Fatalf("%s has no block with %q", guide, words)
	return ""
}

// A Workspace is the folder of a user who follows a guide. It holds a copy of deploy/.
type Workspace struct {
	Dir string
	Env []string
}

// NewWorkspace has tokenbroker and the pinned programs on its PATH.
func NewWorkspace(t testing.TB, env ...string) Workspace {
	t.Helper()
	dir := TempDir(t)
	testkit.Check(t, os.CopyFS(filepath.Join(dir, "deploy"), os.DirFS(RepoPath("deploy"))))
	path := filepath.Dir(Tokenbroker(t)) + ":" + filepath.Dir(Tool(t, "helm")) + ":/usr/bin:/bin"
	return Workspace{dir, append(env, "PATH="+path)}
}

// Shell is a script that stops at its first failure.
func (w Workspace) Shell(script string) Command {
	return Command{Path: "bash", Args: []string{"-eo", "pipefail", "-c", script}, Dir: w.Dir, Env: w.Env, Limit: 6 * time.Minute}
}
