package tools

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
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
// called as r.Command. It returns only if that fails.
func Wrap(ctx context.Context, r Request, secrets []string) error {
	command := parseTofu(r.Command[1:], r.Folder, r.Inherited)
	program, trail, err := findReal(r.Command[0], r.Plugin.Command, r.Inherited["PATH"], r.Inherited[trailVariable], command.digest())
	if err != nil {
		return err
	}
	// A call that touches the state waits for the targets, or it would go unchecked.
	if r.bestEffort = !command.configuresProviders() && !failsEarly(command, r.Dir); !command.usesState() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, bestEffortWait)
		defer cancel()
	}
	environment := r.Inherited
	if environment[guardVariable] != "" {
		err = r.checkAsGuard(ctx)
	} else {
		environment, err = r.wrapperEnvironment(ctx, secrets)
	}
	if err != nil {
		return err
	}
	environment[trailVariable] = trail
	return process.Become(append([]string{program}, r.Command[1:]...), environment.List())
}

func (r Request) wrapperEnvironment(ctx context.Context, secrets []string) (Environment, error) {
	r.scrub(secrets)
	setUp, err := Build(ctx, r)
	if _, noState := errors.AsType[backendError](err); noState {
		return nil, err
	}
	if _, stopped := errors.AsType[stopError](err); err != nil && (stopped || !r.bestEffort) {
		return nil, err
	}
	environment := r.Inherited.with(setUp.Variables)
	switch {
	case slices.ContainsFunc(setUp.plan.chosen, HasContext) || environment["KUBE_CONFIG_PATH"] != "" || environment["KUBE_CONFIG_PATHS"] != "":
	case err != nil: // Whether there is a cluster is unknown, so nothing may fall back on the pod's.
		environment["KUBE_CONFIG_PATH"] = r.Dir.Kubeconfig()
	default:
		if err := r.addDeadEnd(environment); err != nil {
			return nil, err
		}
	}
	if r.bestEffort {
		return environment, nil
	}
	return environment, checkKubeconfig(environment, r.Dir.Kubeconfig())
}

// failsEarly has init fail for the plan that is to follow, in a runner's pod. Only
// the errors of init reach the first line of a root's status in tofu-controller.
func failsEarly(command tofuCommand, dir files.Dir) bool {
	_, err := os.Stat(dir.StayUpMark())
	return command.name == "init" && err == nil
}

// addDeadEnd is for a broker without a Kubernetes target. Its kubeconfig keeps the
// providers from acting as the pod's ServiceAccount. A root that it would lead
// astray goes without it, unless that root leaves a provider to that account.
func (r Request) addDeadEnd(environment Environment) error {
	p := plan{Request: r, chosen: []client.Target{deadEnd}, kubeconfig: r.Dir.Kubeconfig(), call: readCall(r.Command, r.Folder, r.Inherited)}
	guarded := environment.with(Environment{"KUBE_CONFIG_PATH": p.kubeconfig})
	if len(p.checkBlocks(deadEnd, "", p.describe(guarded))) > 0 {
		return r.heed(p.checkBlocks(deadEnd, "", p.describe(environment)))
	}
	maps.Copy(environment, guarded)
	return nil
}

// checkKubeconfig stops a call in which the kubernetes provider would find no
// context, and silently act as the runner's ServiceAccount.
func checkKubeconfig(environment Environment, brokers string) error {
	paths := filepath.SplitList(cmp.Or(environment["KUBE_CONFIG_PATH"], environment["KUBE_CONFIG_PATHS"]))
	if len(paths) == 0 || slices.ContainsFunc(paths, hasCurrentContext) {
		return nil
	}
	return fault.New(client.Internal,
		"the kubeconfig is missing or has no current-context, so the kubernetes provider would act as the runner's ServiceAccount",
		"unset KUBE_CONFIG_PATH and KUBE_CONFIG_PATHS to use "+brokers+"; if that is the file, run `tokenbroker ready` for the cause")
}

// trailVariable lists, after a call's digest, the programs that this call has
// already been handed to. It stops a copy of the wrapper, or a version manager's
// shim, from leading back in a circle. Another call, such as a provisioner makes,
// starts a trail of its own.
const trailVariable = "_TOKENBROKER_TRAIL"

// findReal searches PATH for the program called name, then for its twin. It
// also returns the value that trailVariable must have for that program.
func findReal(name, self, searchPath, trail, digest string) (path, newTrail string, err error) {
	tried := filepath.SplitList(trail)
	if len(tried) == 0 || tried[0] != digest {
		tried = []string{digest}
	}
	for _, name := range append([]string{name}, files.WrapperNames...) {
		for _, dir := range filepath.SplitList(searchPath) {
			// A relative entry would let the root's own files pose as OpenTofu.
			path, err := exec.LookPath(filepath.Join(dir, name))
			if filepath.IsAbs(dir) && err == nil && !slices.Contains(tried, path) && !isWrapper(path, self) {
				return path, strings.Join(append(tried, path), string(os.PathListSeparator)), nil
			}
		}
	}
	return "", "", fault.Usage("found no real tofu or terraform on PATH, only tokenbroker's wrapper",
		"keep the real program's folder on PATH after the wrapper's; in the runner image it is /usr/local/bin")
}

// isWrapper reports whether a path leads to this program, or to another copy of it.
func isWrapper(path, self string) bool {
	resolved, _ := filepath.EvalSymlinks(path)
	return filepath.Base(resolved) == "tokenbroker" || isSameFile(path, self)
}

func isSameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}
