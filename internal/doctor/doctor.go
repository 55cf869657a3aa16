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
type examination struct {
	source.Diagnosis
	// accountName is what the API token's account is called, once a token or Kanidm has told it.
	accountName string
}

// BadSettings is the report when there is no chain to walk.
func BadSettings(err error) client.Report {
	var d source.Diagnosis
	name := "settings"
	switch fault.From(err).Code {
	case fault.IssuerUnavailable, fault.CredentialRejected, fault.AccessDenied:
		name = "hub" // Only a hub is asked before the targets are known.
	}
	d.Fail(name, err)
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
			d.accountName = d.Token.Claims.Username
			d.checkService(ctx)
			return nil
		})
	}
	_ = running.Wait()

	var overall source.Diagnosis
	overall.Pass("settings", "valid, from "+cmp.Or(settings.File, "the environment")+
		"; targets: "+text.Brief(settings.Names()))
	if settings.HubCaller != "" {
		overall.Pass("hub", settings.Shared.Exchange.IssuerURL+" knows the caller as "+settings.HubCaller)
	}
	// A target that works knows the name of its account, which the message of one that fails has only as a UUID.
	var names []string
	for _, d := range examinations {
		overall.Checks = append(overall.Checks, d.Checks...)
		if id := d.APIToken.AccountID; id != "" && d.accountName != "" {
			names = append(names, "account "+id, "account "+d.accountName+" ("+id+")")
		}
	}
	named := strings.NewReplacer(names...)
	for i, check := range overall.Checks {
		overall.Checks[i].Message = named.Replace(check.Message)
	}
	return Extend(client.Report{Checks: overall.Checks})
}

// Extend puts each further check after those of its target, and sets the verdict. Those are
// the checks that only the caller can make, since they concern its own machine.
func Extend(report client.Report, further ...client.Check) client.Report {
	for _, check := range further {
		end := len(report.Checks)
		for i, earlier := range report.Checks {
			if earlier.Target == check.Target {
				end = i + 1
			}
		}
		// The broker may have found the same from its side.
		if !slices.Contains(report.Checks, check) {
			report.Checks = slices.Insert(report.Checks, end, check)
		}
	}
	report.OK = !slices.ContainsFunc(report.Checks, func(c client.Check) bool { return c.Result == client.Fail })
	return report
}
