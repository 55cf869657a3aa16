package source

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// The variables with which a job of Forgejo or GitHub Actions asks for its OIDC token.
const (
	actionsURLVariable   = "ACTIONS_ID_TOKEN_REQUEST_URL"
	actionsTokenVariable = target.ActionsTokenVariable
	enableActionsHint    = "give the job `enable-openid-connect: true` on Forgejo 15 or later, " +
		"or `permissions: {id-token: write}` on GitHub"
)

// A subject is the token that is presented to the issuer: a secret, or a CI job's own token.
type subject struct {
	target.Secret
	audience string
	web      http.RoundTripper
}

// read returns the secret itself or, for a CI job, the one with which it asks for its token.
func (s subject) read() (exchange.Secret, error) {
	if !s.FromActions {
		return Read(s.Secret)
	}
	if os.Getenv(actionsURLVariable) == "" || os.Getenv(actionsTokenVariable) == "" {
		return exchange.Secret{}, rejected(s.Secret,
			"is actions, but this job has no "+actionsURLVariable+" and "+actionsTokenVariable, enableActionsHint)
	}
	return exchange.NewSecret(os.Getenv(actionsTokenVariable)), nil
}

// token turns what read returned into the token to present.
func (s subject) token(ctx context.Context, secret exchange.Secret) (exchange.Token, error) {
	if !s.FromActions {
		return exchange.Token{Value: secret}, nil
	}
	service, err := url.Parse(os.Getenv(actionsURLVariable))
	if err != nil || service.Scheme != "https" {
		return exchange.Token{}, rejected(s.Secret, "is actions, but "+actionsURLVariable+" is not an https:// URL",
			"give the forge an https:// root URL")
	}
	query := service.Query()
	query.Set("audience", s.audience)
	service.RawQuery = query.Encode()
	reply, err := transport.Send(ctx, s.web, transport.Request{
		Server: "the CI job's token service at " + service.Host, CASetting: "issuer_ca_file",
		URL: service.String(), Bearer: secret.Reveal(),
	})
	var job struct{ Value string }
	switch {
	case err != nil:
		return exchange.Token{}, err
	case reply.IsOutage():
		return exchange.Token{}, reply.Unexpected()
	case !reply.Decode(&job) || !text.IsToken(job.Value):
		return exchange.Token{}, rejected(s.Secret,
			fmt.Sprintf("is actions, but the job's token service gave no token (HTTP %d)", reply.Status),
			"check that the job still runs, and "+enableActionsHint)
	}
	lifetime := time.Minute
	if issuedAt, expiry := jwt.Times(job.Value); !issuedAt.IsZero() && !expiry.IsZero() {
		lifetime = expiry.Sub(issuedAt)
	}
	return exchange.Token{
		Value: exchange.NewSecret(job.Value), IssuedAt: reply.Sent, ExpiresAt: reply.Sent.Add(lifetime),
	}, nil
}
