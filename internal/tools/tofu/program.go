package tofu

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/tools/tofu/root"
	"github.com/tokenbroker/tokenbroker/internal/tools/variables"
)

// trailVariable lists, after a call's digest, the programs that this call has
// already been handed to. It stops a copy of the wrapper, or a version manager's
// shim, from leading back in a circle. Another call, such as a provisioner makes,
// starts a trail of its own.
const trailVariable = "_TOKENBROKER_TRAIL"

// FindReal searches PATH for the program that a command line names, then for its twin, and passes
// over self. It notes its choice in the environment.
func FindReal(words []string, self string, environment variables.Environment) (string, error) {
	// The digest is the same when a shim hands the call back, whatever flags it adds.
	command := root.ParseCommand(words, environment)
	folder, _ := filepath.Abs(command.Folder)
	call := digest(command.Name + " " + folder)
	tried := filepath.SplitList(environment[trailVariable])
	if slices.Index(tried, call) != 0 {
		tried = []string{call}
	}
	for _, name := range append([]string{words[0]}, files.WrapperNames...) {
		for _, dir := range filepath.SplitList(environment["PATH"]) {
			path, err := exec.LookPath(filepath.Join(dir, name))
			resolved, _ := filepath.EvalSymlinks(path)
			isWrapper := filepath.Base(resolved) == "tokenbroker" || files.Same(path, self)
			// A relative entry would let the root's own files pose as OpenTofu.
			if filepath.IsAbs(dir) && err == nil && !slices.Contains(tried, path) && !isWrapper {
				environment[trailVariable] = strings.Join(append(tried, path), ":")
				return path, nil
			}
		}
	}
	return "", fault.Usage("found no real tofu or terraform on PATH, only tokenbroker's wrapper",
		"keep the real program's folder on PATH after the wrapper's; in the runner image it is /usr/local/bin")
}
