package tools

import (
	"cmp"
	"context"
	"maps"
	"os"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/process"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/tools/tofu"
	"github.com/tokenbroker/tokenbroker/internal/tools/tofu/root"
	"github.com/tokenbroker/tokenbroker/internal/tools/variables"
	"github.com/tokenbroker/tokenbroker/providers"
)

// ChildEnvironment is what `run` gives its command: the targets' variables and the way to the broker,
// but no settings and none of the long-lived secrets.
func ChildEnvironment(ctx context.Context, r Request, secrets []string) (variables.Environment, error) {
	r.scrub(secrets)
	s, err := Build(ctx, r)
	environment := r.Inherited.With(s.Variables)
	// The command is not looked up on its own PATH, so it would miss the wrapper.
	if err == nil && r.isOpenTofu() {
		s.fit(ctx, r.Command, environment)
		err = s.stopOrWarn()
	}
	return environment, err
}

// scrub also removes a secret under any other name, since a CI job tends to hold it twice.
func (r Request) scrub(secrets []string) {
	forms := text.Forms(secrets...)
	for name, value := range r.Inherited.Sorted {
		if strings.HasPrefix(name, config.Prefix) {
			delete(r.Inherited, name)
		} else if text.HoldsAny(value, forms) {
			delete(r.Inherited, name)
			r.Warn("the command does not get " + text.Quoted(name) + ", which holds a long-lived secret")
		}
	}
	r.Inherited[config.Prefix+"DIR"] = string(r.Dir)
}

// Wrap fits the variables to the root, and then becomes the real OpenTofu, which was called as r.Command.
// It returns only if that fails.
func Wrap(ctx context.Context, r Request, secrets []string) error {
	program, err := tofu.FindReal(r.Command, r.Plugin.Command, r.Inherited)
	if err != nil {
		return err
	}
	s := &SetUp{Request: r}
	if !r.readRecord(&s.Record) {
		r.scrub(secrets)
		if err := s.setUpAlone(ctx); err != nil {
			return err
		}
	}
	command := append([]string{program}, r.Command[1:]...)
	s.fit(ctx, command, r.Inherited)
	if err := s.stopOrWarn(); err != nil {
		return err
	}
	return process.Become(command, r.Inherited.List())
}

// bestEffortWait is how long a call that leaves the state alone waits for the broker.
const bestEffortWait = time.Second

// setUpAlone adds the targets' variables to the inherited ones where nothing else has, as in a runner's pod.
func (s *SetUp) setUpAlone(ctx context.Context) error {
	environment, brokers := s.Inherited, s.Dir.Kubeconfig()
	command := root.ParseCommand(s.Command, environment)
	if !command.UsesState() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, bestEffortWait)
		defer cancel()
	}
	s.build(ctx)
	maps.Copy(environment, s.Variables)
	// Without a cluster the broker's kubeconfig leads nowhere, which keeps the providers from the pod's own account.
	if environment["KUBE_CONFIG_PATH"]+environment["KUBE_CONFIG_PATHS"] == "" && !s.has(providers.ForClusters) {
		environment["KUBE_CONFIG_PATH"] = brokers
	}
	// In a runner's pod, init fails for the plan that is to follow.
	// Only the errors of init reach the first line of a root's status in tofu-controller.
	_, err := os.Stat(s.Dir.StayUpMark())
	needsTokens := command.ConfiguresProviders() || command.Name == "init" && err == nil
	if !needsTokens {
		s.Problems, s.failure = nil, nil
		return s.gitRival
	}
	if _, err := os.Stat(brokers); err != nil && environment["KUBE_CONFIG_PATH"] == brokers {
		s.failure = cmp.Or[error](s.failure, fault.New(fault.Internal,
			"the broker's kubeconfig is missing, so the kubernetes provider would act as the runner's ServiceAccount",
			"run `tokenbroker ready` for the cause"))
	}
	return s.stopOrWarn()
}

// fit changes the environment of one call of OpenTofu to what its root needs.
func (s *SetUp) fit(ctx context.Context, command []string, environment variables.Environment) {
	maps.Copy(environment, s.marks)
	s.Broker = s.socket()
	s.Fit(command, environment, func(t client.Target) string {
		c := s.fetch(ctx, t)
		s.failure = cmp.Or(s.failure, c.err)
		return c.forTools
	})
}
