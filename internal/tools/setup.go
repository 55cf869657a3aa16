// Package tools works out what kubectl, OpenTofu, git and other tools get from the broker. Build gives the
// variables that fit any command, and Wrap then fits them to the root of each call of OpenTofu.
package tools

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/tools/git"
	"github.com/tokenbroker/tokenbroker/internal/tools/kubeconfig"
	"github.com/tokenbroker/tokenbroker/internal/tools/variables"
	"github.com/tokenbroker/tokenbroker/providers"
)

// A Broker is where the targets and their tokens come from.
type Broker = kubeconfig.Broker

// A Request says what to build.
type Request struct {
	Broker Broker
	Dir    files.Dir
	// Running means that a broker keeps the kubeconfig in Dir.
	Running bool
	// Plugin is how kubectl and git call back.
	Plugin kubeconfig.Plugin
	// Targets is empty for all of them.
	Targets []string
	MinTTL  time.Duration
	// Inherited is what the tools would get otherwise.
	Inherited variables.Environment
	// Command is what is about to start, with its arguments, if that is known.
	Command []string
	// Warn is told what the user should know although the command goes on.
	Warn func(string)

	// dryRun has stand-ins take the place of all credentials.
	dryRun bool
	// patience, if set, bounds the wait for each credential.
	patience time.Duration
}

// A SetUp is what points the tools at the targets.
type SetUp struct {
	// Variables go on top of the inherited ones.
	Variables variables.Environment
	// Secrets are the tokens and keys that the variables may hold.
	Secrets []string

	record   record
	problems variables.Problems
	// gitRival, which is among the problems, is something that would make git act as someone else.
	gitRival error
}

// Build returns the variables for `env` and `run`, or the first thing that would lead a tool astray.
func Build(ctx context.Context, r Request) (SetUp, error) {
	setUp, err := r.build(ctx)
	if err = r.stopOrWarn(setUp.problems, err); err != nil {
		return setUp, err
	}
	return setUp, r.addWrapper(&setUp)
}

// A credential is what a target's variables hold: forTools is the key if the target has a proxy,
// and plain is what `token` gives.
type credential struct{ forTools, plain string }

// build does without each credential that it cannot get, and returns the first such error with its result.
func (r Request) build(ctx context.Context) (s SetUp, err error) {
	all, err := r.Broker.Targets(ctx)
	if err != nil {
		return s, err
	}
	chosen, err := target.Choose(all, r.Targets...)
	if err != nil {
		return s, err
	}
	s.record = record{Dir: r.Dir, targets: demoteDuplicates(chosen)}
	if s.record.Kubeconfig, err = r.kubeconfig(all, chosen); err != nil {
		return s, err
	}
	// Side by side, the wait is that of one target.
	credentials, errs := make([]credential, len(chosen)), make([]error, len(chosen))
	var running sync.WaitGroup
	for i, t := range chosen {
		running.Go(func() { credentials[i], errs[i] = r.fetch(ctx, t) })
	}
	running.Wait()
	forTools := map[string]string{}
	for i, c := range credentials {
		forTools[chosen[i].Name] = c.forTools
		s.Secrets = slices.Compact(append(s.Secrets, c.forTools, c.plain))
	}
	r.addTargets(&s, chosen, credentials)

	forGit, secrets, gitErr := git.Variables(git.Request{
		Targets: chosen, Credential: func(t client.Target) string { return forTools[t.Name] },
		Command: r.Plugin.Command, Flags: r.Plugin.Flags, Inherited: r.Inherited, Dir: r.Dir,
	})
	if forges := git.Forges(chosen); gitErr != nil && variables.MayRun(r.program(), forges[0].Provider) {
		// OpenTofu itself runs git only to fetch modules.
		fetches := slices.Contains(r.Command, "init") || slices.Contains(r.Command, "get")
		s.gitRival = gitErr
		s.problems = append(s.problems, variables.Problem{
			Cause: fault.From(gitErr), Target: forges[0].Name, IsWarning: r.isOpenTofu() && !fetches,
		})
	}
	s.Variables, s.Secrets = s.Variables.With(forGit), append(s.Secrets, secrets...)
	return s, cmp.Or(errs...)
}

// fetch also asks for a token that no variable holds, since OpenTofu would hide the error of kubectl's plugin.
func (r Request) fetch(ctx context.Context, t client.Target) (c credential, err error) {
	if r.dryRun {
		return credential{"key", "token"}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(r.patience, 2*budget.Call))
	defer cancel()
	if t.Proxy == "" || strings.Contains(fmt.Sprint(t.Variables), "{token}") {
		token, err := r.Broker.Token(ctx, t.Name, r.MinTTL)
		if c = (credential{token.Token, token.Token}); t.Proxy == "" || err != nil {
			return c, err
		}
	}
	c.forTools, err = client.Client{Dir: string(r.Dir), Via: client.ViaEnv}.Key(ctx, t.Name)
	return c, err
}

// addTargets sets each target's variables, and finds where they contradict each other or an inherited one would win.
func (r Request) addTargets(s *SetUp, chosen []client.Target, credentials []credential) {
	s.Variables = variables.Environment{}
	owned := make([]variables.Environment, len(chosen))
	for i, t := range s.record.targets {
		access := s.record.access(variables.ThroughProxy(t), credentials[i].forTools, r.Inherited)
		owned[i] = variables.Of(access, s.record.access(t, credentials[i].plain, nil), &s.problems)
		if t.Proxy != "" {
			maps.Copy(s.Variables, variables.SpareLoopback(r.Inherited))
		}
		for name, value := range owned[i] {
			if other, taken := s.Variables[name]; taken && other != value {
				s.problems.Stop(t.Name, "target {target} and another both set "+name,
					"rename one, or name only the targets that you need")
			}
			if value != "" {
				s.Variables[name] = value
			}
		}
	}
	// Clusters share their variables, so one of them drops a variable for all.
	for _, t := range kubeconfig.Clusters(chosen) {
		maps.DeleteFunc(s.Variables, func(name, _ string) bool { return t.Variables[name] == variables.None })
	}
	targets := s.record.targets
	for _, t := range placeholderTargets(chosen) {
		own := variables.Of(s.record.access(t, "", r.Inherited), providers.Access{}, nil)
		targets, owned = append(slices.Clip(targets), t), append(owned, own)
		// They beat generic variables, such as VAULT_TOKEN of a target named vault, but not a target's own.
		for name, value := range own {
			if !slices.ContainsFunc(chosen, func(t client.Target) bool { return t.Variables[name] != "" }) {
				s.Variables[name] = value
			}
		}
	}
	// Another target may set a rival too, as a generic target named kube sets KUBE_TOKEN.
	environment := r.Inherited.With(s.Variables)
	for i, t := range targets {
		access := s.record.access(variables.ThroughProxy(t), "", environment)
		variables.Refuse(access, owned[i], r.program(), &s.problems)
	}
	s.record.remember(r.Inherited, s.Variables)
}

// demoteDuplicates handles several targets of one provider. Only one that the user has listed under the provider's
// name keeps that provider's variables, and the others get generic ones. A tool then never lands on an instance
// that nobody chose. Clusters share a kubeconfig instead.
func demoteDuplicates(chosen []client.Target) []client.Target {
	count := map[string]int{}
	for _, t := range chosen {
		count[t.Provider]++
	}
	targets := slices.Clone(chosen)
	for i, t := range targets {
		if count[t.Provider] > 1 && (t.Name != t.Provider || t.Unlisted) && t.Provider != providers.ForClusters {
			targets[i].Provider = ""
		}
	}
	return targets
}

// placeholderTargets stand in for each provider whose variables none of its targets got.
// Its tools would otherwise fall back on the person's own server and login.
func placeholderTargets(chosen []client.Target) (ends []client.Target) {
	owners := demoteDuplicates(chosen)
	for _, t := range chosen {
		end := client.Target{Name: t.Provider}
		end.Provider, end.URL = t.Provider, "https://choose-one-"+t.Provider+"-target.invalid"
		if providers.Get(t.Provider).Blocks != nil && !hasProvider(owners, t.Provider) {
			owners, ends = append(owners, end), append(ends, end)
		}
	}
	return ends
}

func hasProvider(targets []client.Target, name string) bool {
	return slices.ContainsFunc(targets, func(t client.Target) bool { return t.Provider == name })
}

// kubeconfig is the broker's own file if that has just the chosen clusters.
// Otherwise its current context could be one that was not chosen.
func (r Request) kubeconfig(all, chosen []client.Target) (string, error) {
	hasAll := len(kubeconfig.Clusters(chosen)) == len(kubeconfig.Clusters(all))
	if r.Running && hasAll || !hasProvider(chosen, providers.ForClusters) {
		return r.Dir.Kubeconfig(), nil
	}
	content, err := kubeconfig.Build(chosen, r.Plugin, os.ReadFile)
	if err != nil {
		return "", err
	}
	return r.Dir.Store("kubeconfig", content)
}

func (r Request) program() string {
	if len(r.Command) == 0 {
		return ""
	}
	return filepath.Base(r.Command[0])
}

// isOpenTofu also knows a name that ends in a version, such as tofu-1.11.
func (r Request) isOpenTofu() bool {
	return slices.Contains(files.WrapperNames, strings.TrimRight(r.program(), "0123456789.-_v"))
}

// stopOrWarn returns the first problem that stops the command, or else passes the warnings on and returns err.
func (r Request) stopOrWarn(problems variables.Problems, err error) error {
	if i := slices.IndexFunc(problems, func(p variables.Problem) bool { return !p.IsWarning }); i >= 0 {
		return problems[i].Cause
	}
	for _, p := range problems {
		r.Warn(p.Cause.Message + "; " + p.Cause.Hint)
	}
	return err
}
