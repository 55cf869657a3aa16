package tools

import (
	"cmp"
	"context"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/tools/variables"
)

// Check returns everything that `run -- tofu plan` would stop at or warn of, with the request's
// targets and environment, in the current folder. It asks for no token. inProcess has the
// settings of the broker's targets, in its order, if no running broker serves them.
func Check(ctx context.Context, r Request, inProcess []target.Spec) ([]client.Check, error) {
	s := &SetUp{Request: r, dryRun: true, inProcess: inProcess}
	s.build(ctx)
	s.fit(ctx, []string{"tofu", "plan"}, r.Inherited.With(s.Variables))
	return s.Problems, s.failure
}

// asUnderRun gives a target the file and the proxy that it would have in the broker that `run` starts.
func asUnderRun(t client.Target, spec target.Spec) client.Target {
	t.TokenFile, t.Upstream, t.URL = "token", "", spec.URL
	if spec.HasProxy() {
		t.Proxy = cmp.Or(t.ProxyAddr, "127.0.0.1:0")
	}
	if spec.OnlyKey() {
		return variables.ThroughProxy(t)
	}
	return t
}
