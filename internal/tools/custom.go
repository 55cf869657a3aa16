package tools

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/providers"
)

// applyVariables adds a target's own `variables` to those of its provider. It returns
// the names that they drop, and a finding for each placeholder that has no value.
func applyVariables(variables Environment, target client.Target, token string) (dropped []string, lacking []Finding) {
	const leaveOut = ", or leave that variable out"
	placeholders := []struct{ name, value, cure string }{
		{"{token}", token, ""}, // It is empty only where the command can do without it.
		{"{token_file}", target.TokenFile, "only a running broker keeps that file: use `tokenbroker run`, or start `tokenbroker serve`"},
		{"{url}", target.URL, "set url on the target" + leaveOut},
		{"{ca_file}", target.CAFile, "set ca_file on the target, with no proxy_addr" + leaveOut},
	}
	for name, template := range templates(target) {
		if template == "none" {
			if _, provided := variables[name]; provided {
				dropped = append(dropped, name)
			}
			delete(variables, name)
			continue
		}
		var pairs []string
		complete := true
		for _, p := range placeholders {
			pairs = append(pairs, p.name, p.value)
			if p.value != "" || !strings.Contains(template, p.name) {
				continue
			}
			if complete = false; p.cure != "" {
				lacking = append(lacking, stop(target, fmt.Sprintf("the variable %s of target %s needs %s, which has no value", name, target.Name, p.name), p.cure))
			}
		}
		if complete {
			variables[name] = strings.NewReplacer(pairs...).Replace(template)
		}
	}
	return dropped, lacking
}

func templates(target client.Target) Environment { return target.Variables }

// feedsBackend reports whether one of a target's own variables gives the root's backend its credential.
func (p plan) feedsBackend(target client.Target) bool {
	for name, template := range templates(target) {
		if template != "none" && slices.ContainsFunc(p.call.blocks, func(b providers.Block) bool { return b.ReadsTokenFrom(name) }) {
			return true
		}
	}
	return false
}

// A backendError ends even a call that configures no provider.
type backendError struct{ error }

func (e backendError) Unwrap() error { return e.error }

// awaitBackendTokens gives a call such as init the cause, where the backend would only miss a file.
func (p plan) awaitBackendTokens(ctx context.Context) error {
	for _, target := range p.chosen {
		if p.bestEffort && p.call.tofu.usesState() && p.feedsBackend(target) {
			if _, err := p.Broker.Token(ctx, target.Name, 0); err != nil {
				return backendError{err}
			}
		}
	}
	return nil
}
