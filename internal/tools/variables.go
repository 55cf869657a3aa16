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
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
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
	// BestEffort leaves out the variables of a target without a token, and refuses nothing.
	BestEffort bool
}

// Build returns the variables to set on top of the inherited ones.
func Build(ctx context.Context, r Request) (Environment, error) {
	all, err := r.Broker.Targets(ctx)
	if err != nil {
		return nil, err
	}
	targets, err := config.Choose(all, r.Targets, func(t client.Target) string { return t.Name })
	if err != nil {
		return nil, err
	}
	if err := r.refuseOverrides(targets, r.Inherited); err != nil {
		return nil, err
	}
	tokens, err := r.fetch(ctx, targets)
	if err != nil {
		return nil, err
	}
	kubeconfig, err := r.kubeconfig(all, targets)
	if err != nil {
		return nil, err
	}

	variables := Environment{}
	for i, target := range targets {
		if tokens[i] == "" && !HasContext(target) {
			continue
		}
		access := providers.Access{
			Target: target.Name, Token: tokens[i],
			CAFile: target.CAFile, KubeconfigFile: kubeconfig, Environment: r.Inherited,
		}
		if target.URL != "" {
			if access.URL, err = url.Parse(target.URL); err != nil {
				return nil, err
			}
		}
		for name, value := range providerOf(target, targets).Variables(access) {
			if other, taken := variables[name]; taken && other != value {
				return nil, fault.Usage(fmt.Sprintf("target %s and another both set %s", target.Name, name), "rename one, or name only the targets that you need")
			}
			variables[name] = value
		}
	}
	// A generic target named kube would set KUBE_TOKEN.
	if err := r.refuseOverrides(targets, variables); err != nil {
		return nil, err
	}
	git, err := gitVariables(targets, r.Plugin, r.Inherited)
	maps.Copy(variables, git)
	return variables, err
}

// providerOf is the provider whose variables a target gets among the chosen ones.
func providerOf(target client.Target, chosen []client.Target) providers.Provider {
	provider := providers.Infer(target.Provider)
	if slices.ContainsFunc(chosen, func(t client.Target) bool { return t.Provider == target.Provider && t.Name != target.Name }) {
		return provider.WhenShared(target.Name)
	}
	return provider
}

func (r Request) refuseOverrides(targets []client.Target, environment Environment) error {
	for _, target := range targets {
		for _, name := range providerOf(target, targets).Overrides {
			if environment[name] != "" && !r.BestEffort {
				return fault.Usage(fmt.Sprintf("%s is set, and would override the identity or the address of target %s", name, target.Name),
					"unset "+name)
			}
		}
	}
	return nil
}

// fetch asks side by side, so that the wait is that of one target. It also asks
// for tokens that no variable holds, since OpenTofu would hide the plugin's error.
func (r Request) fetch(ctx context.Context, targets []client.Target) ([]string, error) {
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
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 && !r.BestEffort {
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
