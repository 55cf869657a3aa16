package engine

import (
	"cmp"
	"context"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/doctor"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/renewal"
	"github.com/tokenbroker/tokenbroker/internal/target"
)

// Doctor checks the named targets, or all. It makes one run a second at most.
func (e *Engine) Doctor(ctx context.Context, ids ...string) (client.Report, error) {
	chosen, err := target.Choose(e.all(), ids...)
	if err != nil {
		return client.Report{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, budget.Doctor)
	defer cancel()
	if e.doctorRuns.Wait(ctx) != nil {
		return client.Report{}, fault.New(fault.Internal, "other doctor runs kept the broker busy", "try again")
	}
	var targets []doctor.Target
	for _, t := range chosen {
		targets = append(targets, doctor.Target{Spec: t.NextHop(), Source: t.source, Renew: t.renew})
	}
	report := doctor.Examine(ctx, e.Config, targets)
	// Someone may just have mended a cause, and should not have to sit out the back-off.
	for _, t := range chosen {
		if report.OK && t.renewer.State().Err != nil {
			_, _ = t.renew(ctx) // The outcome is logged by observe.
		}
	}
	return report, nil
}

// renew makes a real attempt, whatever the cache holds.
func (t *entry) renew(ctx context.Context) (exchange.Token, error) {
	holder, err := t.holder(ctx)
	if err != nil {
		return exchange.Token{}, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, budget.Wait, renewal.ErrLate)
	defer cancel()
	err = holder.Attempt(ctx, holder.State())
	state := holder.State()
	return state.Token, cmp.Or(err, state.Err)
}
