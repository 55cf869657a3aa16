package tools

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/tools/git"
	"github.com/tokenbroker/tokenbroker/providers"
)

// A Finding is a conflict between a target and the machine or the root.
type Finding struct {
	Target string
	providers.Conflict
}

func stop(target client.Target, message, hint string) Finding {
	return Finding{target.Name, providers.Conflict{Severity: providers.Stop, Message: message, Hint: hint}}
}

// A stopError is a finding that ends a command, even one that needs no token.
type stopError struct{ Finding }

func (e stopError) Error() string { return e.Message }
func (e stopError) Unwrap() error { return fault.Usage(e.Message, e.Hint) }

// Check returns everything that `run` would stop at or warn of, with the request's
// targets, environment and folder, and the notes for doctor. It asks for no token.
func Check(ctx context.Context, r Request) ([]Finding, error) {
	if !r.Running {
		r.Broker = asUnderRun{r.Broker, r.Dir.Token}
	}
	p, err := r.newPlan(ctx)
	if err != nil {
		return nil, err
	}
	findings := p.findings()
	for i, f := range findings {
		findings[i].Message, findings[i].Hint = text.Safe(f.Message), text.Safe(f.Hint)
	}
	return findings, nil
}

// asUnderRun describes the targets of a broker that is not running as `run` would serve them.
type asUnderRun struct {
	Broker
	tokenFile func(target string) string
}

func (b asUnderRun) Targets(ctx context.Context) ([]client.Target, error) {
	targets, err := b.Broker.Targets(ctx)
	for i, t := range targets {
		targets[i].TokenFile = cmp.Or(t.TokenFile, b.tokenFile(t.Name))
		if t.URL != "" || t.Upstream == "" {
			continue
		}
		if targets[i].URL = "http://127.0.0.1:0"; providers.Get(t.Provider).NeedsTLS {
			targets[i].URL, targets[i].CAFile = "https://127.0.0.1:0", os.DevNull
		}
	}
	return targets, err
}

// heed returns the first finding that stops the command, or else passes the warnings on.
func (r Request) heed(findings []Finding) error {
	if i := slices.IndexFunc(findings, func(f Finding) bool { return f.Severity == providers.Stop }); i >= 0 {
		return stopError{findings[i]}
	}
	for _, f := range findings {
		if f.Severity == providers.Warn {
			r.warn(text.Safe(f.Message + "; " + f.Hint))
		}
	}
	return nil
}

func (r Request) warn(message string) {
	if r.Warn != nil {
		r.Warn(message)
	}
}

// findings works out the variables with stand-ins for the tokens, and looks for whatever would beat them.
func (p plan) findings() []Finding {
	tokens := make([]string, len(p.chosen))
	for i, target := range p.chosen {
		tokens[i] = "token-of-" + target.Name
	}
	variables, findings := p.variables(tokens)
	if p.bestEffort {
		findings = slices.DeleteFunc(findings, func(f Finding) bool { return !p.keepsState(f.Target) })
	}
	described := p.describe(p.Inherited.with(variables))
	for i, target := range p.chosen {
		provider := providerOf(target, p.chosen)
		if (!p.bestEffort || p.keepsState(target.Name)) && p.call.mayUse(provider) {
			if provider.Rivals != nil {
				findings = appendConflicts(findings, target, provider.Rivals(p.access(target, tokens[i]), described))
			}
			if err := canRead(target.ClientCertFile, target.ClientKeyFile); err != nil {
				findings = append(findings, unreadableCertificate(target, err))
			}
		}
		findings = append(findings, p.checkBlocks(target, tokens[i], described)...)
	}
	if p.call.mayRunGit && (!p.bestEffort || p.call.tofu.fetchesModules()) {
		_, _, err := p.gitVariables(func(client.Target) string { return "" })
		if err != nil && p.call.mayUse(providers.Get("forgejo")) {
			findings = append(findings, stop(git.Forges(p.chosen)[0], err.Error(), fault.From(err).Hint))
		}
	}
	return findings
}

// keepsState reports whether the root's backend reads the variables of a target.
func (p plan) keepsState(name string) bool {
	return slices.ContainsFunc(p.chosen, func(t client.Target) bool {
		return t.Name == name && (p.feedsBackend(t) || slices.ContainsFunc(p.call.blocks, func(b providers.Block) bool {
			return b.Kind == providers.BackendBlock && b.Type == t.Provider
		}))
	})
}

func (p plan) describe(environment Environment) providers.Call {
	return providers.Call{Environment: environment, Blocks: p.call.blocks, OnlyOpenTofu: p.call.onlyOpenTofu, Context: currentContext(p.chosen)}
}

func (p plan) checkBlocks(target client.Target, token string, described providers.Call) []Finding {
	check := providerOf(target, p.chosen).CheckBlock
	var findings []Finding
	for _, block := range described.Blocks {
		if check != nil && (!p.bestEffort || block.Kind == providers.BackendBlock) {
			findings = appendConflicts(findings, target, check(p.access(target, token), described, block))
		}
	}
	return findings
}

func appendConflicts(findings []Finding, target client.Target, conflicts []providers.Conflict) []Finding {
	for _, conflict := range conflicts {
		findings = append(findings, Finding{target.Name, conflict})
	}
	return findings
}

func canRead(paths ...string) error {
	for _, path := range paths {
		if path == "" {
			continue
		}
		if _, err := os.ReadFile(path); err != nil {
			return err
		}
	}
	return nil
}

func unreadableCertificate(target client.Target, err error) Finding {
	return stop(target, fmt.Sprintf("tools cannot read the client certificate of target %s: %v", target.Name, err),
		"let them read it at the same path, or set proxy_addr on the target, which keeps the key in the broker")
}
