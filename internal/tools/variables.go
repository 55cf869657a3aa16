// Package tools works out what kubectl, OpenTofu, git and other tools get from
// the broker: their variables, a kubeconfig, and the wrapper that sets them.
package tools

import (
	"context"
	"fmt"
	"maps"
	"net/url"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/tools/git"
	"github.com/tokenbroker/tokenbroker/providers"
)

// A Broker is where the targets and their tokens come from.
type Broker interface {
	Token(ctx context.Context, target string, minTTL time.Duration) (client.Token, error)
	Targets(ctx context.Context) ([]client.Target, error)
}

// A Request says what to build.
type Request struct {
	Broker Broker
	Dir    files.Dir
	// Running means that a broker keeps the kubeconfig in Dir.
	Running bool
	// Plugin is how kubectl and git call back.
	Plugin Plugin
	// Targets is empty for all of them.
	Targets []string
	MinTTL  time.Duration
	// Inherited is what the tools would get otherwise.
	Inherited Environment
	// Command is what is about to start, with its arguments, if that is known.
	Command []string
	// Folder is where it starts. It is empty for the current folder.
	Folder string
	// Warn, if set, is told what the user should know although the command goes on.
	Warn func(string)

	// bestEffort is for a call of OpenTofu that configures no provider. It does
	// without the tokens that are not at hand, and stops only for its state or its modules.
	bestEffort bool
}

// A SetUp is what points the tools at the targets.
type SetUp struct {
	// Variables go on top of the inherited ones.
	Variables Environment
	// Tokens are the secrets that the variables may hold.
	Tokens []string

	plan plan
}

// Build returns the targets' variables, or the first thing that Check would stop at.
func Build(ctx context.Context, r Request) (SetUp, error) {
	p, err := r.newPlan(ctx)
	if err != nil {
		return SetUp{}, err
	}
	if p.kubeconfig, err = r.kubeconfig(p.all, p.chosen); err != nil {
		return SetUp{}, err
	}
	if err := r.heed(p.findings()); err != nil {
		return SetUp{}, err
	}
	if err := p.awaitBackendTokens(ctx); err != nil {
		return SetUp{}, err
	}
	tokens, err := r.fetch(ctx, p.chosen)
	if err != nil {
		return SetUp{}, err
	}
	variables, _ := p.variables(tokens)
	forGit, secrets, _ := p.gitVariables(func(t client.Target) string { // findings has judged the error.
		if t.Proxy != "" && t.Upstream == "" {
			key, _ := client.Client{Dir: string(r.Dir)}.Key(ctx, t.Name)
			return key
		}
		return tokens[slices.IndexFunc(p.chosen, func(c client.Target) bool { return c.Name == t.Name })]
	})
	maps.Copy(variables, forGit)
	return SetUp{variables, append(tokens, secrets...), p}, p.addRoots(variables)
}

func (p plan) gitVariables(credential func(client.Target) string) (map[string]string, []string, error) {
	return git.Variables(git.Request{
		Targets: p.chosen, Credential: credential, Command: p.Plugin.Command, Flags: p.Plugin.Flags,
		Inherited: p.Inherited, Folder: p.Folder, Dir: p.Dir,
	})
}

// A plan is what is known of a request before any token is asked for.
type plan struct {
	Request
	all, chosen []client.Target
	kubeconfig  string
	call        call
}

func (r Request) newPlan(ctx context.Context) (plan, error) {
	p := plan{Request: r, kubeconfig: r.Dir.Kubeconfig(), call: readCall(r.Command, r.Folder, r.Inherited)}
	var err error
	if p.all, err = r.Broker.Targets(ctx); err != nil {
		return p, err
	}
	if p.chosen, err = config.Choose(p.all, r.Targets, func(t client.Target) string { return t.Name }); err != nil {
		return p, err
	}
	return p, nil
}

// access describes a target to its provider.
func (p plan) access(t client.Target, token string) providers.Access {
	a := providers.Access{
		Target: t.Name, Proxied: t.Upstream != "", LoggedIn: t.VaultRole != "", Token: token, TokenFile: t.TokenFile,
		CAFile: t.CAFile, KubeconfigFile: p.kubeconfig, Environment: p.Inherited,
		TLSServerName: t.TLSServerName, HTTPSProxy: t.HTTPSProxy, ClientCertFile: t.ClientCertFile, ClientKeyFile: t.ClientKeyFile,
	}
	if t.URL != "" {
		a.URL, _ = url.Parse(t.URL) // The settings have been checked.
	}
	return a
}

// variables are those of the chosen targets, given a token for each. The findings
// say where they contradict each other, or where an inherited one would win.
func (p plan) variables(tokens []string) (Environment, []Finding) {
	all, setBy := Environment{}, map[string]string{}
	var dropped []string
	var findings []Finding
	for i, target := range p.chosen {
		own := Environment{}
		if tokens[i] != "" || HasContext(target) {
			maps.Copy(own, providerOf(target, p.chosen).Variables(p.access(target, tokens[i])))
		}
		none, lacking := applyVariables(own, target, tokens[i])
		findings = append(findings, lacking...)
		// Clusters share their variables, so one of them drops a variable for all.
		if HasContext(target) {
			dropped = append(dropped, none...)
		}
		for _, name := range slices.Sorted(maps.Keys(own)) {
			if other, taken := all[name]; taken && other != own[name] {
				findings = append(findings, stop(target, fmt.Sprintf("target %s and another both set %s", target.Name, name),
					"rename one, or name only the targets that you need"))
			}
			all[name], setBy[name] = own[name], target.Name
		}
	}
	maps.DeleteFunc(all, func(name, _ string) bool { return slices.Contains(dropped, name) })
	for _, target := range p.chosen {
		for _, name := range providerOf(target, p.chosen).Overrides {
			// Another target may set one, as a generic target named kube sets KUBE_TOKEN.
			if value, set := all[name]; set && value != "" && setBy[name] != target.Name || !set && p.Inherited[name] != "" {
				findings = append(findings, Finding{target.Name, providers.Overridden(name, target.Name)})
			}
		}
	}
	return all, findings
}

// providerOf is the provider whose variables a target gets among the chosen ones.
func providerOf(target client.Target, chosen []client.Target) providers.Provider {
	provider := providers.Get(target.Provider)
	if slices.ContainsFunc(chosen, func(t client.Target) bool { return t.Provider == target.Provider && t.Name != target.Name }) {
		return provider.WhenShared(target.Name)
	}
	return provider
}

// fetch asks side by side, so that the wait is that of one target. It also asks
// for tokens that no variable holds, since OpenTofu would hide the plugin's error.
func (r Request) fetch(ctx context.Context, targets []client.Target) ([]string, error) {
	if r.bestEffort {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, bestEffortWait)
		defer cancel()
	}
	tokens, errs := make([]string, len(targets)), make([]error, len(targets))
	var running sync.WaitGroup
	for i, target := range targets {
		running.Go(func() {
			var token client.Token
			token, errs[i] = r.Broker.Token(ctx, target.Name, r.MinTTL)
			tokens[i] = token.Token
		})
	}
	running.Wait()
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 && !r.bestEffort {
		return nil, errs[i]
	}
	return tokens, nil
}

// kubeconfig is the broker's own file if that has just the chosen clusters.
// Otherwise its current context could be one that was not chosen.
func (r Request) kubeconfig(all, chosen []client.Target) (string, error) {
	clusters := len(withContext(chosen))
	if clusters == 0 || r.Running && clusters == len(withContext(all)) {
		return r.Dir.Kubeconfig(), nil
	}
	content, err := Kubeconfig(chosen, r.Plugin, os.ReadFile)
	if err != nil {
		return "", err
	}
	return r.Dir.Store("kubeconfig", content)
}
