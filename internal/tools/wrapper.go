package tools

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/process"
)

// A call that needs no token does not sit out an outage of the issuer.
const bestEffortWait = time.Second

// Wrap sets the targets' variables and then becomes the real OpenTofu, which was
// called as name with args. It returns only if that fails.
func Wrap(ctx context.Context, r Request, name string, args, secrets []string, warn func(string)) error {
	program, trail, err := findReal(name, r.Plugin.Command, r.Inherited["PATH"], r.Inherited[trailVariable])
	if err != nil {
		return err
	}
	if r.BestEffort = !needsTokens(args); r.BestEffort {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, bestEffortWait)
		defer cancel()
	}
	environment, err := ChildEnvironment(ctx, r, secrets, warn)
	if err = cmp.Or(err, checkKubeconfig(environment, r.Dir.Kubeconfig())); err != nil && !r.BestEffort {
		return err
	}
	if environment["KUBE_CONFIG_PATHS"] == "" {
		environment["KUBE_CONFIG_PATH"] = cmp.Or(environment["KUBE_CONFIG_PATH"], r.Dir.Kubeconfig())
	}
	environment[trailVariable] = trail
	return process.Become(append([]string{program}, args...), environment.List())
}

// checkKubeconfig stops a call in which the kubernetes provider would find no
// context, and silently act as the runner's ServiceAccount.
func checkKubeconfig(environment Environment, brokers string) error {
	for _, path := range filepath.SplitList(cmp.Or(environment["KUBE_CONFIG_PATH"], environment["KUBE_CONFIG_PATHS"], brokers)) {
		if hasCurrentContext(path) {
			return nil
		}
	}
	return fault.New(client.Internal,
		"the kubeconfig is missing or has no current-context, so the kubernetes provider would act as the runner's ServiceAccount",
		"unset KUBE_CONFIG_PATH and KUBE_CONFIG_PATHS to use "+brokers+"; if that is the file, run `tokenbroker ready` for the cause")
}

// These commands configure no provider. Anything else, a future command too, is taken to need tokens.
var providerless = []string{
	"version", "help", "show", "output", "init", "get", "validate", "fmt", "providers", "graph",
	"state", "taint", "untaint", "workspace", "env", "force-unlock", "login", "logout", "metadata",
}

// needsTokens reports whether a call with these arguments configures providers.
func needsTokens(args []string) bool {
	for _, arg := range args {
		if slices.Contains([]string{"-h", "-help", "--help", "-v", "-version", "--version"}, arg) {
			return false
		}
	}
	command := slices.IndexFunc(args, func(arg string) bool { return !strings.HasPrefix(arg, "-") })
	return command >= 0 && !slices.Contains(providerless, args[command])
}

// trailVariable lists, after a process ID, the programs that this process has
// already become. It stops a copy of the wrapper, or a version manager's shim,
// from leading back in a circle.
const trailVariable = "_TOKENBROKER_TRAIL"

// findReal searches PATH for the program called name, then for its twin. It
// also returns the value that trailVariable must have for that program.
func findReal(name, self, searchPath, trail string) (path, newTrail string, err error) {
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
