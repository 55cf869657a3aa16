package source

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

const (
	// actionsURLVariable says where a job of Forgejo or GitHub Actions asks for its OIDC token.
	actionsURLVariable = "ACTIONS_ID_TOKEN_REQUEST_URL"
	enableActionsHint  = "give the job `enable-openid-connect: true` on Forgejo 15 or later, " +
		"or `permissions: {id-token: write}` on GitHub"
)

// readSubject returns the secret itself or, for a CI job, the one with which it asks for its token.
func (b base) readSubject() (exchange.Secret, error) {
	if !b.Secret.FromActions {
		return Read(b.Secret)
	}
	secret := os.Getenv(target.ActionsTokenVariable)
	if secret == "" {
		return exchange.Secret{}, rejected(b.Secret,
			"is actions, but this job has no "+actionsURLVariable+" and "+target.ActionsTokenVariable,
			enableActionsHint)
	}
	return exchange.NewSecret(secret), nil
}

// subjectToken turns what readSubject returned into the token to present.
func (b base) subjectToken(ctx context.Context, secret exchange.Secret) (token exchange.Token, err error) {
	if !b.Secret.FromActions {
		return exchange.Token{Value: secret}, nil
	}
	service, err := url.Parse(os.Getenv(actionsURLVariable))
	if err != nil || service.Scheme != "https" {
		return token, rejected(b.Secret, "is actions, but "+actionsURLVariable+" is not an https:// URL",
			"give the forge an https:// root URL")
	}
	query := service.Query()
	query.Set("audience", b.Exchange.IssuerURL)
	service.RawQuery = query.Encode()
	reply, err := transport.Send(ctx, b.factory.Pool(b.Issuer), transport.Request{
		Server: "the CI job's token service at " + service.Host, CASetting: "issuer_ca_file",
		URL: service.String(), Bearer: secret.Reveal(),
	})
	var job struct{ Value string }
	switch {
	case err != nil:
		return token, err
	case reply.IsOutage():
		return token, reply.Unexpected()
	case !reply.Decode(&job) || !text.IsToken(job.Value):
		return token, rejected(b.Secret,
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
