package source

import (
	"context"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// NotableSkew is the difference between two clocks of which the log and doctor warn.
const NotableSkew = 30 * time.Second

// DescribeSkew says how far one clock is ahead of or behind another.
func DescribeSkew(ahead time.Duration) string {
	if ahead < 0 {
		return ahead.Abs().String() + " behind"
	}
	return ahead.String() + " ahead of"
}

// A Diagnosis collects what doctor finds out about one target.
type Diagnosis struct {
	Target target.Spec
	// Renew gets a new token in the way that callers do, since a cached one hides a revoked secret.
	Renew  func(context.Context) (exchange.Token, error)
	Checks []client.Check

	// Token is the zero Token unless the Source has got one.
	Token exchange.Token
	// AskService, if a Source sets it, replaces the provider's question who the caller is.
	AskService func(context.Context)
	// APIToken is zero unless the secret is a Kanidm API token.
	APIToken jwt.APIToken
	// secrets are kept out of every check.
	secrets []string
}

// Add records the result of one check.
func (d *Diagnosis) Add(name, result, message, hint string) {
	d.Checks = append(d.Checks, client.Check{
		Target: d.Target.ID(), Name: name, Result: result,
		Message: text.Safe(message, d.secrets...), Hint: text.Safe(hint, d.secrets...),
	})
}

// Pass records a check that went well.
func (d *Diagnosis) Pass(name, message string) { d.Add(name, client.Pass, message, "") }

// Warn records something that works, but should be mended.
func (d *Diagnosis) Warn(name, message, hint string) { d.Add(name, client.Warn, message, hint) }

// Skip records a check that cannot be made.
func (d *Diagnosis) Skip(name, reason string) { d.Add(name, client.Skip, reason, "") }

// Fail records a broken link.
func (d *Diagnosis) Fail(name string, err error) {
	failure := fault.From(err)
	d.Add(name, client.Fail, fault.WithOperationID(failure), failure.Hint)
	d.Checks[len(d.Checks)-1].Code = failure.Code
}

// IsKanidm reports whether the target's tokens come straight from Kanidm.
func (d *Diagnosis) IsKanidm() bool { return d.Target.Credential.Exchange.Kind == exchange.Kanidm }
