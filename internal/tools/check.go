package tools

import (
	"cmp"
	"context"
	"slices"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/tools/variables"
)

// Check returns everything that `run -- tofu plan` would stop at or warn of, with the request's
// targets and environment, in the current folder. It asks for no token. inProcess has the
// settings of the broker's targets, in its order, if no running broker serves them.
func Check(ctx context.Context, r Request, inProcess []target.Spec) (checks []client.Check, err error) {
	if inProcess != nil {
		r.Broker = asUnderRun{r.Broker, inProcess}
	}
	r.dryRun = true
	setUp, err := r.build(ctx)
	if err != nil {
		return nil, err
	}
	inRoot, _ := r.fit(ctx, setUp.record, []string{"tofu", "plan"}, r.Inherited.With(setUp.Variables))
	for _, p := range append(setUp.problems, inRoot...) {
		check := client.Check{
			Target: p.Target, Name: "tools", Result: client.Fail,
			Message: p.Cause.Message, Hint: p.Cause.Hint, Code: p.Cause.Code,
		}
		if p.IsWarning {
			check.Result, check.Code = client.Warn, ""
		}
		if !slices.Contains(checks, check) {
			checks = append(checks, check)
		}
	}
	return checks, nil
}

// asUnderRun describes the targets of a broker that is not running as `run` would serve them.
type asUnderRun struct {
	Broker
	specs []target.Spec
}

func (b asUnderRun) Targets(ctx context.Context) ([]client.Target, error) {
	targets, err := b.Broker.Targets(ctx)
	for i := range targets {
		t, spec := &targets[i], b.specs[i]
		t.TokenFile = "token"
		if spec.HasProxy() {
			t.Proxy = cmp.Or(t.ProxyAddr, "127.0.0.1:0")
		}
		if spec.OnlyKey() {
			t.Upstream, t.URL = "", spec.URL
			*t = variables.ThroughProxy(*t)
		}
	}
	return targets, err
}
