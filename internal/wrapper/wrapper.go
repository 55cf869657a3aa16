// Package wrapper holds what tokenbroker must know to stand in for OpenTofu:
// which calls need tokens, and where the real program is.
package wrapper

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
)

// These configure no provider. Anything else, a future command too, is taken to need tokens.
var providerless = []string{
	"version", "help", "show", "output", "init", "get", "validate", "fmt", "providers", "graph",
	"state", "taint", "untaint", "workspace", "env", "force-unlock", "login", "logout", "metadata",
}

// NeedsTokens reports whether a call with these arguments configures providers.
func NeedsTokens(args []string) bool {
	for _, arg := range args {
		if slices.Contains([]string{"-h", "-help", "--help", "-v", "-version", "--version"}, arg) {
			return false
		}
	}
	command := slices.IndexFunc(args, func(arg string) bool { return !strings.HasPrefix(arg, "-") })
	return command >= 0 && !slices.Contains(providerless, args[command])
}

// TrailVariable lists, after a process ID, the programs that this process has
// already become. It stops a copy of the wrapper, or a version manager's shim,
// from leading back in a circle.
const TrailVariable = "_TOKENBROKER_TRAIL"

// FindReal searches PATH for the program called name, then for its twin. It
// also returns the value that TrailVariable must have for that program.
func FindReal(name, self, searchPath, trail string) (path, newTrail string, err error) {
	pid, separator := strconv.Itoa(os.Getpid()), string(os.PathListSeparator)
	tried := filepath.SplitList(trail)
	if len(tried) == 0 || tried[0] != pid {
		tried = []string{pid}
	}
	own, _ := os.Stat(self)
	for _, name := range append([]string{name}, files.WrapperNames...) {
		for _, dir := range filepath.SplitList(searchPath) {
			// A relative entry would let the root's own files pose as OpenTofu.
			path, err := exec.LookPath(filepath.Join(dir, name))
			if !filepath.IsAbs(dir) || err != nil || slices.Contains(tried, path) {
				continue
			}
			resolved, _ := filepath.EvalSymlinks(path)
			if info, err := os.Stat(path); err == nil && !os.SameFile(info, own) && filepath.Base(resolved) != "tokenbroker" {
				return path, strings.Join(append(tried, path), separator), nil
			}
		}
	}
	return "", "", fault.Usage("found no real tofu or terraform on PATH, only tokenbroker's wrapper",
		"keep the real program's folder on PATH after the wrapper's; in the runner image it is /usr/local/bin")
}
