package engine

import (
	"context"
	"slices"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/doctor"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/target"
)

// Doctor checks the named targets, or all. Runs take turns, and a caller in a loop gets one a second at most.
func (e *Engine) Doctor(ctx context.Context, ids ...string) (client.Report, error) {
	chosen, err := target.Choose(e.all(), ids...)
	if err != nil {
		return client.Report{}, err
	}
	select {
	case last := <-e.doctoring:
		_ = sleepUntil(ctx, last.Add(time.Second))
		defer func(begun time.Time) { e.doctoring <- begun }(time.Now())
	case <-ctx.Done():
		return client.Report{}, fault.New(fault.Internal, "other doctor runs kept the broker busy", "try again")
	}
	var targets []doctor.Target
	for _, t := range chosen {
		targets = append(targets, doctor.Target{Spec: t.NextHop(), Source: t.source, Renew: t.renew})
	}
	report := doctor.Examine(ctx, e.Config, targets)
	// Someone may just have mended a cause, and should not have to sit out the back-off.
	for _, t := range chosen {
		hasFailed := func(c client.Check) bool { return c.Target == t.ID() && c.Result == client.Fail }
		if t.state().Err != nil && !slices.ContainsFunc(report.Checks, hasFailed) {
			_, _ = t.renew(ctx) // The outcome is logged by changed.
		}
	}
	return report, nil
}

// renew makes a real attempt, whatever the cache holds.
func (t *entry) renew(ctx context.Context) (token exchange.Token, err error) {
	if t.engine.onDisk {
		err = t.renewOnDisk(ctx)
	} else {
		err = t.engine.daemon.Renew(ctx, t.fingerprint)
	}
	if err != nil {
		return token, err
	}
	return t.token(ctx, 0)
}
