package tools

import (
	"cmp"
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/process"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/tools/kubeconfig"
	"github.com/tokenbroker/tokenbroker/internal/tools/tofu"
	"github.com/tokenbroker/tokenbroker/internal/tools/tofu/root"
	"github.com/tokenbroker/tokenbroker/internal/tools/variables"
	"github.com/tokenbroker/tokenbroker/providers"
)

// ChildEnvironment is what `run` gives its command: the targets' variables and the way to the broker,
// but no settings and none of the long-lived secrets.
func ChildEnvironment(ctx context.Context, r Request, secrets []string) (variables.Environment, error) {
	r.scrub(secrets)
	setUp, err := Build(ctx, r)
	environment := r.Inherited.With(setUp.Variables)
	// The command is not looked up on its own PATH, so it would miss the wrapper.
	if err == nil && slices.Contains(files.WrapperNames, r.program()) {
		err = r.fit(ctx, setUp.record, r.Command, environment)
	}
	return environment, err
}

// scrub also removes a secret under any other name, since a CI job tends to hold it twice.
func (r Request) scrub(secrets []string) {
	forms := text.Forms(secrets...)
	for _, name := range slices.Sorted(maps.Keys(r.Inherited)) {
		if strings.HasPrefix(name, config.Prefix) {
			delete(r.Inherited, name)
		} else if text.HoldsAny(r.Inherited[name], forms) {
			delete(r.Inherited, name)
			r.Warn("the command does not get " + text.Quoted(name) + ", which holds a long-lived secret")
		}
	}
	r.Inherited[config.Prefix+"DIR"] = string(r.Dir)
}

// Wrap fits the variables to the root, and then becomes the real OpenTofu, which was called as r.Command.
// It returns only if that fails.
func Wrap(ctx context.Context, r Request, secrets []string) error {
	environment := r.Inherited
	program, err := tofu.FindReal(r.Command, r.Plugin.Command, environment)
	if err != nil {
		return err
	}
	command := append([]string{program}, r.Command[1:]...)
	rec, found := readRecord(environment)
	if !found {
		r.scrub(secrets)
		if rec, err = r.setUpAlone(ctx, root.ParseCommand(command, environment)); err != nil {
			return err
		}
	}
	if err := r.fit(ctx, rec, command, environment); err != nil {
		return err
	}
	return process.Become(command, environment.List())
}

// bestEffortWait is how long a call that needs no token waits for one. It does not sit out an outage of the issuer.
const bestEffortWait = time.Second

// setUpAlone adds the targets' variables to the inherited ones where nothing else has, as in a runner's pod.
func (r Request) setUpAlone(ctx context.Context, command root.Command) (record, error) {
	// In a runner's pod, init fails for the plan that is to follow.
	// Only the errors of init reach the first line of a root's status in tofu-controller.
	_, err := os.Stat(r.Dir.StayUpMark())
	needsTokens := command.ConfiguresProviders() || command.Name == "init" && err == nil
	brief, cancel := context.WithTimeout(ctx, bestEffortWait)
	defer cancel()
	// A call that touches the state waits for the targets, or it would go unchecked.
	if !command.UsesState() {
		ctx = brief
	}
	setUp, err := r.build(ctx, func(ctx context.Context, t client.Target) (credential, error) {
		if !needsTokens {
			ctx = brief
		}
		return r.fetch(ctx, t)
	})
	environment, brokers := r.Inherited, r.Dir.Kubeconfig()
	maps.Copy(environment, setUp.Variables)
	// Without a cluster the broker's kubeconfig leads nowhere, which keeps the providers from the pod's own account.
	if len(kubeconfig.Clusters(setUp.record.targets)) == 0 && environment["KUBE_CONFIG_PATH"]+environment["KUBE_CONFIG_PATHS"] == "" {
		environment["KUBE_CONFIG_PATH"] = brokers
	}
	if !needsTokens {
		return setUp.record, nil
	}
	if err = cmp.Or(r.heed(setUp.problems), err); err != nil {
		return setUp.record, err
	}
	paths := filepath.SplitList(cmp.Or(environment["KUBE_CONFIG_PATH"], environment["KUBE_CONFIG_PATHS"]))
	if len(paths) > 0 && !slices.ContainsFunc(paths, kubeconfig.HasCurrentContext) {
		err = fault.New(fault.Internal,
			"the kubeconfig is missing or has no current-context, so the kubernetes provider would act as the runner's ServiceAccount",
			"unset KUBE_CONFIG_PATH and KUBE_CONFIG_PATHS to use "+brokers+"; if that is the file, run `tokenbroker ready` for the cause")
	}
	return setUp.record, err
}

// fit changes the environment of one call of OpenTofu to what its root needs, or says why the call must not start.
func (r Request) fit(ctx context.Context, rec record, command []string, environment variables.Environment) error {
	r.Dir, r.MinTTL, r.Broker = rec.Dir, 0, client.Client{Dir: string(rec.Dir), Via: client.ViaEnv}
	problems, err := rec.fit(root.ParseCommand(command, environment), environment, func(t client.Target) (string, error) {
		c, err := r.fetch(ctx, t)
		return c.forTools, err
	})
	return cmp.Or(r.heed(problems), err)
}

// fit asks credential for the key of a target that has a Proxy, and otherwise for its token.
func (rec *record) fit(
	command root.Command, environment variables.Environment, credential func(client.Target) (string, error),
) (_ variables.Problems, failure error) {
	if !command.UsesState() {
		return nil, nil
	}
	kept := rec.kept(environment)
	call := tofu.Read(command, environment, kept)
	call.CheckClusters(tofu.Clusters{File: rec.Kubeconfig, Targets: kubeconfig.Clusters(rec.targets), ReplacesOwn: rec.ReplacedOwn})
	for _, t := range rec.targets {
		if !call.Uses(t) {
			continue
		}
		route := call.Route(t)
		// The variables of a target without a proxy already hold all that it can give.
		token, err := "", error(nil)
		if route.Withhold {
			token = providers.NoToken
		} else if route.HasBlocks && t.Proxy != "" || call.StateNeedsToken(t) && environment[recordVariable] == "" {
			token, err = credential(route.Target)
		}
		failure = cmp.Or(failure, err)
		access := rec.access(route.Target, token, environment)
		own := variables.Of(access, rec.access(t, "", nil), &call.Problems)
		variables.Refuse(access, own.With(kept), "", &call.Problems)
		if !route.HasBlocks {
			continue
		}
		for name, value := range own {
			_, isKept := kept[name]
			switch isOurs := rec.Digests[name] != ""; {
			case isKept:
			case slices.Contains(route.Unset, name):
				delete(environment, name)
			case value != "" && (isOurs || t.Variables[name] == ""):
				environment[name] = value
			}
		}
	}
	// A provisioner may call OpenTofu again, for another root, and must not take our changes for a script's.
	for name := range rec.Digests {
		if _, isKept := kept[name]; !isKept {
			rec.note(environment, name)
		}
	}
	if environment[recordVariable] != "" {
		environment[recordVariable] = rec.String()
	}
	return call.Problems, failure
}
