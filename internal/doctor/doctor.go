// Package doctor walks the chain from the settings to each service, and says
// which link is broken and how to mend it.
package doctor

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// A Target is one target to examine.
type Target struct {
	target.Spec
	Source source.Source
	// Renew gets a token with a new attempt.
	Renew func(context.Context) (exchange.Token, error)
}

// An examination adds the checks of the service to those of the source.
type examination struct{ source.Diagnosis }

// BadSettings is the report when there is no chain to walk.
func BadSettings(err error) client.Report {
	var d source.Diagnosis
	switch fault.From(err).Code {
	case fault.IssuerUnavailable, fault.CredentialRejected, fault.AccessDenied:
		d.Fail("hub", err) // Only a hub is asked before the targets are known.
	default:
		d.Fail("settings", err)
	}
	return client.Report{Checks: d.Checks}
}

// Examine checks the targets side by side, and reports them in order.
func Examine(ctx context.Context, settings *config.Config, targets []Target) client.Report {
	examinations := make([]examination, len(targets))
	var running errgroup.Group
	running.SetLimit(32)
	for i, t := range targets {
		running.Go(func() error {
			d := &examinations[i]
			d.Target, d.Renew = t.Spec, t.Renew
			t.Source.Diagnose(ctx, &d.Diagnosis)
			d.checkService(ctx)
			return nil
		})
	}
	_ = running.Wait()

	var overall source.Diagnosis
	overall.Pass("settings", "valid, from "+cmp.Or(settings.File, "the environment")+"; targets: "+text.Brief(settings.Names()))
	if settings.HubCaller != "" {
		overall.Pass("hub", settings.Shared.Exchange.IssuerURL+" knows the caller as "+settings.HubCaller)
	}
	// A target that works knows the name of its account, which the message of one that fails has only as a UUID.
	var names []string
	for _, d := range examinations {
		overall.Checks = append(overall.Checks, d.Checks...)
		if id := d.APIToken.AccountID; id != "" && d.AccountName != "" {
			names = append(names, "account "+id, "account "+d.AccountName+" ("+id+")")
		}
	}
	named := strings.NewReplacer(names...)
	for i, check := range overall.Checks {
		overall.Checks[i].Message = named.Replace(check.Message)
	}
	return newReport(overall.Checks)
}

// Extend puts each further check after those of its target. They are the checks
// that only the caller can make, since they concern its own machine.
func Extend(report client.Report, further ...client.Check) client.Report {
	known, checks := report.Checks, slices.Clone(report.Checks)
	for _, check := range further {
		// The broker may have found the same fault from its side.
		isKnown := func(c client.Check) bool {
			return c.Result == client.Fail && c.Name == check.Name && c.Target == check.Target
		}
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
	return client.Report{Checks: checks, OK: !slices.ContainsFunc(checks, func(c client.Check) bool { return c.Result == client.Fail })}
}
