package tools

import (
	"cmp"
	"context"
	"slices"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/target"
)

// Check returns everything that `run -- tofu plan` would stop at or warn of, with the request's
// targets and environment, in the current folder. It asks for no token.
func Check(ctx context.Context, r Request) (checks []client.Check, err error) {
	if !r.Running {
		r.Broker = asUnderRun{r.Broker}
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
type asUnderRun struct{ Broker }

func (b asUnderRun) Targets(ctx context.Context) ([]client.Target, error) {
	targets, err := b.Broker.Targets(ctx)
	for i := range targets {
		t := &targets[i]
		t.TokenFile = cmp.Or(t.TokenFile, "token")
		if t.Proxy == "" && (t.Upstream != "" || target.Spec{Service: t.Service}.HasProxy()) {
			t.Proxy = cmp.Or(t.ProxyAddr, "127.0.0.1:0")
			t.URL = cmp.Or(t.URL, "http://"+t.Proxy)
		}
	}
	return targets, err
}
