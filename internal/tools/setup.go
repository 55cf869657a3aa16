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
	"github.com/tokenbroker/tokenbroker/internal/tools/tofu"
	"github.com/tokenbroker/tokenbroker/internal/tools/variables"
	"github.com/tokenbroker/tokenbroker/providers"
)

// A Request says what to build.
type Request struct {
	Broker kubeconfig.Broker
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
}

// A SetUp is what points the tools at the targets.
type SetUp struct {
	Request
	// Call has the record and the problems, even if the command is not OpenTofu.
	tofu.Call
	// Variables go on top of the inherited ones.
	Variables variables.Environment
	// Secrets are the tokens and keys that the variables may hold.
	Secrets []string

	// dryRun has stand-ins take the place of all credentials.
	dryRun bool
	// inProcess has, in a dry run, the settings of targets that no running broker serves.
	inProcess []target.Spec
	// marks are the variables by which the wrapper knows ours.
	marks variables.Environment
	// failure is why the targets, or the first credential, could not be had. The variables do without.
	failure error
	// gitRival, which is among the problems, would make git act as someone else in a command that may run it.
	gitRival error
}

// Build returns the variables for `env` and `run`, or the first thing that would lead a tool astray.
func Build(ctx context.Context, r Request) (*SetUp, error) {
	s := &SetUp{Request: r}
	s.build(ctx)
	if err := s.stopOrWarn(); err != nil {
		return s, err
	}
	return s, s.addWrapper()
}

// A credential is what a target's variables hold: forTools is the key if the target has a proxy,
// and plain is what `token` gives.
type credential struct {
	forTools, plain string
	err             error
}

// build works out the variables of the chosen targets, and what would keep the tools from using them.
func (s *SetUp) build(ctx context.Context) {
	chosen, err := s.choose(ctx)
	if err != nil {
		s.failure = err
		return
	}
	s.Variables = variables.Environment{}
	// Side by side, the wait is that of one target.
	credentials := make([]credential, len(chosen))
	var running sync.WaitGroup
	for i, t := range chosen {
		running.Go(func() { credentials[i] = s.fetch(ctx, t) })
	}
	running.Wait()
	forGit := map[string]string{}
	for i, t := range s.Chosen {
		c := credentials[i]
		s.addTarget(t, c)
		s.failure, forGit[t.Name] = cmp.Or(s.failure, c.err), c.forTools
		s.Secrets = slices.Compact(append(s.Secrets, c.forTools, c.plain))
	}
	// Clusters share their variables, so one of them drops a variable for all.
	for _, t := range kubeconfig.Clusters(chosen) {
		maps.DeleteFunc(s.Variables, func(name, _ string) bool { return t.Variables[name] == target.None })
	}
	s.addDeadEnds(chosen)
	// Another target may set a rival too, as a generic target named kube sets KUBE_TOKEN.
	environment := s.Inherited.With(s.Variables)
	for _, t := range s.Chosen {
		if s.mayRun(t.Provider) {
			variables.Refuse(s.Access(variables.ThroughProxy(t), "", environment), &s.Problems)
		}
	}
	s.addGit(chosen, forGit)
	s.marks = s.Marks(environment)
	s.addEarlierRecord()
}

// choose starts the record with the chosen targets and their kubeconfig.
func (s *SetUp) choose(ctx context.Context) ([]client.Target, error) {
	all, err := s.Broker.Targets(ctx)
	if err != nil {
		return nil, err
	}
	for i, spec := range s.inProcess {
		all[i] = asUnderRun(all[i], spec)
	}
	chosen, err := target.Choose(all, s.Targets...)
	s.Record = tofu.Record{BrokerDir: s.Dir, Chosen: demoteDuplicates(chosen), Kubeconfig: s.Dir.Kubeconfig()}
	// The broker's own kubeconfig serves unless its current context could be one that was not chosen.
	if s.Running && len(kubeconfig.Clusters(chosen)) == len(kubeconfig.Clusters(all)) || !s.has(providers.ForClusters) {
		return chosen, err
	}
	content, err := kubeconfig.Build(chosen, s.Plugin, os.ReadFile)
	if err == nil {
		s.Kubeconfig, err = s.Dir.Store("kubeconfig", content)
	}
	return chosen, err
}

// fetch also asks for a token that no variable holds, since OpenTofu would hide the error of kubectl's plugin.
func (s *SetUp) fetch(ctx context.Context, t client.Target) (c credential) {
	if s.dryRun {
		return credential{"key", "token", nil}
	}
	ctx, cancel := context.WithTimeout(ctx, 2*budget.Call)
	defer cancel()
	if t.Proxy == "" || strings.Contains(fmt.Sprint(t.Variables), "{token}") {
		token, err := s.Broker.Token(ctx, t.Name, s.MinTTL)
		c = credential{token.Token, token.Token, err}
	}
	if t.Proxy != "" && c.err == nil {
		c.forTools, c.err = s.socket().Key(ctx, t.Name)
	}
	return c
}

func (s *SetUp) socket() client.Client {
	return client.Client{Dir: string(s.BrokerDir), Via: client.ViaEnv}
}

// addTarget sets a target's variables, and finds where they contradict another's.
func (s *SetUp) addTarget(t client.Target, c credential) {
	if t.Proxy != "" {
		maps.Copy(s.Variables, variables.SpareLoopback(s.Inherited))
	}
	access := s.Access(variables.ThroughProxy(t), c.forTools, s.Inherited)
	for name, value := range variables.Of(access, s.Access(t, c.plain, nil), &s.Problems) {
		if other, taken := s.Variables[name]; taken && other != value {
			s.Problems.Stop(t.Name, "target {target} and another both set "+name,
				"rename one, or name only the targets that you need")
		}
		if value != "" {
			s.Variables[name] = value
		}
	}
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

// addDeadEnds sets the variables of each provider whose targets have all been demoted, so that they lead nowhere.
// Its tools would otherwise fall back on the person's own server and login.
func (s *SetUp) addDeadEnds(chosen []client.Target) {
	for _, t := range chosen {
		provider := providers.Get(t.Provider)
		if provider.Blocks == nil || s.has(t.Provider) {
			continue
		}
		nowhere := providers.Access{Environment: s.Inherited}
		nowhere.Name, nowhere.Provider = t.Provider, t.Provider
		nowhere.URL = "https://choose-one-" + t.Provider + "-target.invalid"
		if s.mayRun(t.Provider) {
			variables.Refuse(nowhere, &s.Problems)
		}
		// They beat generic variables, such as VAULT_TOKEN of a target named vault, but not a target's own.
		for name, value := range provider.Variables(nowhere) {
			if !slices.ContainsFunc(chosen, func(t client.Target) bool { return t.Variables[name] != "" }) {
				s.Variables[name] = value
			}
		}
	}
}

func (s *SetUp) addGit(chosen []client.Target, credentials map[string]string) {
	forges := git.Forges(chosen)
	if len(forges) == 0 {
		return
	}
	secrets, err := git.AddVariables(s.Variables, git.Request{
		Targets: chosen, Credentials: credentials, Plugin: s.Plugin, Inherited: s.Inherited, Dir: s.Dir,
	})
	s.Secrets = append(s.Secrets, secrets...)
	switch {
	case err == nil || !s.mayRun(forges[0].Provider):
	// OpenTofu itself runs git only to fetch modules.
	case s.isOpenTofu() && !slices.Contains(s.Command, "init") && !slices.Contains(s.Command, "get"):
		s.Problems.Warn(forges[0].Name, err.Message, err.Hint)
	default:
		s.Problems.Stop(forges[0].Name, err.Message, err.Hint)
		s.gitRival = err
	}
}

// has reports whether a target has the variables of a provider.
func (s *SetUp) has(provider string) bool {
	return slices.ContainsFunc(s.Chosen, func(t client.Target) bool { return t.Provider == provider })
}

// program is the name of the command's first word. It is "." if there is none.
func (r Request) program() string { return filepath.Base(cmp.Or(r.Command...)) }

// isOpenTofu also knows a name that ends in a version, such as tofu-1.11.
func (r Request) isOpenTofu() bool {
	return slices.Contains(files.WrapperNames, strings.TrimRight(r.program(), "0123456789.-_v"))
}

// mayRun reports whether the command could be, or start, one of a provider's tools.
// Only another service's own program, such as kubectl, is known not to.
func (r Request) mayRun(provider string) bool {
	return !slices.ContainsFunc(providers.Names(), func(other string) bool {
		return other != provider && slices.Contains(providers.Get(other).Programs, r.program())
	})
}

// stopOrWarn returns the first problem that stops the command. Otherwise it passes the warnings on, once,
// and returns the failure.
func (s *SetUp) stopOrWarn() error {
	for _, p := range s.Problems {
		if p.Result == client.Fail {
			return fault.Usage(p.Message, p.Hint)
		}
	}
	for _, p := range s.Problems {
		s.Warn(p.Message + "; " + p.Hint)
	}
	s.Problems = nil
	return s.failure
}
