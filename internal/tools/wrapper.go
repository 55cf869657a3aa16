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
	if err == nil && r.isOpenTofu() {
		err = r.stopOrWarn(r.fit(ctx, setUp.record, r.Command, environment))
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
	if err := r.stopOrWarn(r.fit(ctx, rec, command, environment)); err != nil {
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
	if !needsTokens {
		r.patience = bestEffortWait
	}
	// A call that touches the state waits for the targets, or it would go unchecked.
	if !command.UsesState() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, bestEffortWait)
		defer cancel()
	}
	setUp, err := r.build(ctx)
	environment, brokers := r.Inherited, r.Dir.Kubeconfig()
	maps.Copy(environment, setUp.Variables)
	// Without a cluster the broker's kubeconfig leads nowhere, which keeps the providers from the pod's own account.
	paths := filepath.SplitList(cmp.Or(environment["KUBE_CONFIG_PATH"], environment["KUBE_CONFIG_PATHS"]))
	if len(paths) == 0 && len(kubeconfig.Clusters(setUp.record.targets)) == 0 {
		environment["KUBE_CONFIG_PATH"], paths = brokers, []string{brokers}
	}
	if !needsTokens && (command.Name == "init" || command.Name == "get") {
		return setUp.record, setUp.gitRival
	} else if !needsTokens {
		return setUp.record, nil
	}
	err = r.stopOrWarn(setUp.problems, err)
	if err == nil && len(paths) > 0 && !slices.ContainsFunc(paths, kubeconfig.HasCurrentContext) {
		err = fault.New(fault.Internal,
			"the kubeconfig is missing or has no current-context, "+
				"so the kubernetes provider would act as the runner's ServiceAccount",
			"unset KUBE_CONFIG_PATH and KUBE_CONFIG_PATHS to use "+brokers+"; "+
				"if that is the file, run `tokenbroker ready` for the cause")
	}
	return setUp.record, err
}

// fit changes the environment of one call of OpenTofu to what its root needs.
func (r Request) fit(ctx context.Context, rec record, words []string, environment variables.Environment) (
	_ variables.Problems, failure error,
) {
	command := root.ParseCommand(words, environment)
	if !command.UsesState() {
		return nil, nil
	}
	r.Dir, r.Broker = rec.Dir, client.Client{Dir: string(rec.Dir), Via: client.ViaEnv}
	kept, isRecorded := rec.changedByScript(environment), environment[recordVariable] != ""
	call := tofu.Read(command, environment, kept)
	call.CheckClusters(tofu.Clusters{
		File: rec.Kubeconfig, Targets: kubeconfig.Clusters(rec.targets), ReplacesOwn: rec.ReplacedOwn,
	})
	for _, t := range rec.targets {
		if !call.Uses(t) {
			continue
		}
		route, hasBlocks := call.Route(t), providers.Get(t.Provider).Blocks != nil
		// The variables of a target without a proxy already hold all that it can give.
		access := rec.access(route.Target, "", environment)
		if route.Withhold {
			access.Token = providers.NoToken
		} else if hasBlocks && t.Proxy != "" || call.StateNeedsToken(t) && !isRecorded {
			fetched, err := r.fetch(ctx, route.Target)
			access.Token, failure = fetched.forTools, cmp.Or(failure, err)
		}
		own := variables.Of(access, rec.access(t, "", nil), &call.Problems)
		variables.Refuse(access, own.With(kept), "", &call.Problems)
		for name, value := range own {
			switch _, isKept := kept[name]; {
			case isKept || !hasBlocks:
			case slices.Contains(route.Unset, name):
				delete(environment, name)
			case value != "" && (rec.Digests[name] != "" || t.Variables[name] == ""):
				environment[name] = value
			}
		}
	}
	// A provisioner may call OpenTofu again, for another root, and must not take our changes for a script's.
	for name := range rec.Digests {
		if _, isKept := kept[name]; !isKept && isRecorded {
			rec.Digests[name] = digest(environment[name])
			environment[recordVariable] = rec.String()
		}
	}
	return call.Problems, failure
}
