// Package doctor walks the chain from the settings to each service, and says
// which link is broken and how to mend it.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/apitoken"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// The results of a check.
const (
	Pass = "pass"
	Warn = "warn"
	Fail = "fail"
	Skip = "skip"
)

// A Target is one target to examine.
type Target struct {
	Settings config.Target
	Source   source.Source
	// Fetch gets a token with a new exchange.
	Fetch func(context.Context) (exchange.Token, error)
}

// BadSettings is the report when there is no chain to walk.
func BadSettings(err error) client.Report {
	e := &examination{}
	if code := fault.From(err).Code; slices.Contains([]client.Code{client.IssuerUnavailable, client.CredentialRejected, client.AccessDenied}, code) {
		e.fail("hub", err) // Only a hub is asked before the targets are known.
	} else {
		e.fail("settings", err)
	}
	return client.Report{Checks: e.checks}
}

// Examine checks the targets side by side, and reports them in order.
func Examine(ctx context.Context, settings *config.Config, targets []Target) client.Report {
	const atOnce = 32
	examinations := make([]*examination, len(targets))
	turns := make(chan struct{}, atOnce)
	var running sync.WaitGroup
	for i, target := range targets {
		examinations[i] = &examination{Target: target, target: target.Settings}
		turns <- struct{}{}
		running.Go(func() {
			defer func() { <-turns }()
			examinations[i].run(ctx)
		})
	}
	running.Wait()

	overall := &examination{}
	origin := "the environment"
	if settings.File != "" {
		origin = settings.File
	}
	overall.pass("settings", fmt.Sprintf("valid, from %s; targets: %s", origin, brief(settings.Names())))
	if settings.HubCaller != "" {
		overall.pass("hub", settings.Shared.Exchange.IssuerURL+" knows the caller as "+settings.HubCaller)
	}
	nameAccounts(examinations)
	checks := overall.checks
	for _, e := range examinations {
		checks = append(checks, e.checks...)
	}
	return newReport(checks)
}

// Extend puts each further check after those of its target. They are the checks
// that only the caller can make, since they concern its own machine.
func Extend(report client.Report, further ...client.Check) client.Report {
	known, checks := report.Checks, slices.Clone(report.Checks)
	for _, check := range further {
		// The broker may have found the same fault from its side.
		isKnown := func(c client.Check) bool { return c.Result == Fail && c.Name == check.Name && c.Target == check.Target }
		if slices.ContainsFunc(known, isKnown) {
			continue
		}
		end := len(checks)
		for i, earlier := range checks {
			if earlier.Target == check.Target {
				end = i + 1
			}
		}
		checks = slices.Insert(checks, end, check)
	}
	return newReport(checks)
}

func newReport(checks []client.Check) client.Report {
	return client.Report{Checks: checks, OK: !slices.ContainsFunc(checks, func(c client.Check) bool { return c.Result == Fail })}
}

type examination struct {
	Target
	target  config.Target
	secrets []string
	checks  []client.Check
	// apiToken is zero unless the secret is a Kanidm API token.
	apiToken apitoken.Info
	// accountName is empty until a token or a service has told it.
	accountName string
}

// run goes on past a failure wherever later links can still be judged.
func (e *examination) run(ctx context.Context) {
	usable := e.checkSecret()
	issuer, remote := e.Source.(source.Remote)
	if remote {
		e.checkWriteAccess(false)
	}
	if remote && !e.checkIssuer(ctx, issuer) {
		usable = false
	}
	var token exchange.Token
	if usable {
		token, usable = e.checkToken(ctx)
	} else if remote {
		e.add("exchange", Skip, "needs the links above", "")
	}
	e.checkService(ctx, token, usable)
}

func (e *examination) add(name, result, message, hint string) {
	e.checks = append(e.checks, client.Check{
		Target: e.target.Name, Name: name, Result: result,
		Message: text.Safe(message, e.secrets...), Hint: text.Safe(hint, e.secrets...),
	})
}

func (e *examination) pass(name, message string) { e.add(name, Pass, message, "") }

func (e *examination) fail(name string, err error) {
	failure := fault.From(err)
	e.add(name, Fail, fault.WithOperationID(failure), failure.Hint)
	e.checks[len(e.checks)-1].Code = failure.Code
}

// brief keeps a line readable when there are hundreds of groups.
func brief(names []string) string {
	const shown = 8
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}

// Groups words a list of groups, leaving out the UUID that Kanidm sends with each name.
func Groups(groups []string) string {
	named := slices.DeleteFunc(slices.Clone(groups), func(group string) bool {
		const uuidLength = 36
		tail := group[max(0, len(group)-uuidLength):]
		return len(tail) == uuidLength && strings.Count(tail, "-") == 4 && strings.Trim(tail, "0123456789abcdef-") == ""
	})
	switch {
	case len(named) > 0:
		return brief(named)
	case len(groups) > 0:
		return brief(groups)
	}
	return "none"
}
