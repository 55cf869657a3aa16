package source

import (
	"context"
	"fmt"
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
	// AccountName is the name of that token's account, once a token or a service has told it.
	AccountName string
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

// Fail records a broken link.
func (d *Diagnosis) Fail(name string, err error) {
	failure := fault.From(err)
	d.Add(name, client.Fail, fault.WithOperationID(failure), failure.Hint)
	d.Checks[len(d.Checks)-1].Code = failure.Code
}

// LearnName notes the name that goes with the API token's account, which the token itself has only as a UUID.
func (d *Diagnosis) LearnName(id, name string) {
	if id == d.APIToken.AccountID && id != "" {
		d.AccountName = text.Safe(fmt.Sprintf("%.200s", name), d.secrets...)
	}
}

// IsKanidm reports whether the target's tokens come straight from Kanidm.
func (d *Diagnosis) IsKanidm() bool { return d.Target.Credential.Exchange.Kind == exchange.Kanidm }

// checkExchange goes on past a failure wherever later links can still be judged.
func (d *Diagnosis) checkExchange(ctx context.Context, hasSecret bool, discover discoverFunc) {
	d.CheckWriteAccess(false)
	if d.checkIssuer(ctx, discover) && hasSecret {
		d.checkToken(ctx)
	} else {
		d.Add("exchange", client.Skip, "needs the links above", "")
	}
}
