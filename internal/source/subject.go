package source

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/apitoken"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// The variables with which a job of Forgejo or GitHub Actions asks for its OIDC token.
const (
	actionsURLVariable   = "ACTIONS_ID_TOKEN_REQUEST_URL"
	actionsTokenVariable = config.ActionsTokenVariable
	enableActionsHint    = "give the job `enable-openid-connect: true` on Forgejo 15 or later, or `permissions: {id-token: write}` on GitHub"
)

// A subject is the token that is presented to the issuer: a secret, or a CI job's own token.
type subject struct {
	config.Credential
	audience string
	web      http.RoundTripper
}

// read returns the secret itself or, for a CI job, the one with which it asks for its token.
func (s subject) read() (exchange.Secret, error) {
	if !s.FromActions {
		return Read(s.Credential)
	}
	if os.Getenv(actionsURLVariable) == "" || os.Getenv(actionsTokenVariable) == "" {
		return exchange.Secret{}, rejected(s.Credential, "is actions, but this job has no "+actionsURLVariable+" and "+actionsTokenVariable, enableActionsHint)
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
		return exchange.Token{}, rejected(s.Credential, "is actions, but "+actionsURLVariable+" is not an https:// URL", "give the forge an https:// root URL")
	}
	query := service.Query()
	query.Set("audience", s.audience)
	service.RawQuery = query.Encode()
	sent := time.Now()
	reply, err := call(ctx, s.web, service.String(), secret, nil)
	var job struct{ Value string }
	switch {
	case err != nil:
		return exchange.Token{}, unreachable("the CI job's token service at "+service.Host, err, secret)
	case reply.isOutage():
		return exchange.Token{}, reply.unexpected("the CI job's token service")
	case reply.status != http.StatusOK || json.Unmarshal(reply.body, &job) != nil || !text.IsToken(job.Value):
		return exchange.Token{}, rejected(s.Credential, fmt.Sprintf("is actions, but the job's token service gave no token (HTTP %d)", reply.status),
			"check that the job still runs, and "+enableActionsHint)
	}
	_, lifetime := unverifiedClaims(job.Value)
	return exchange.Token{Value: exchange.NewSecret(job.Value), IssuedAt: sent, ExpiresAt: sent.Add(cmp.Or(lifetime, time.Minute))}, nil
}

// unverifiedClaims reads a JWT that someone else verifies. The result is only for
// showing and for timing, and is empty for an opaque token.
func unverifiedClaims(token string) (claims exchange.Claims, lifetime time.Duration) {
	algorithm, _ := apitoken.JWSAlgorithm(token)
	var registered jwt.Claims
	var named struct {
		Username string   `json:"preferred_username"`
		Groups   []string `json:"groups"`
	}
	parsed, err := jwt.ParseSigned(token, []jose.SignatureAlgorithm{jose.SignatureAlgorithm(algorithm)})
	if err != nil || parsed.UnsafeClaimsWithoutVerification(&registered) != nil {
		return claims, 0
	}
	_ = parsed.UnsafeClaimsWithoutVerification(&named) // Another issuer may give them other types.
	for i, group := range named.Groups {
		named.Groups[i] = text.Safe(group)
	}
	if registered.Expiry != nil && registered.IssuedAt != nil {
		lifetime = registered.Expiry.Time().Sub(registered.IssuedAt.Time())
	}
	return exchange.Claims{
		Issuer: text.Safe(registered.Issuer), Subject: text.Safe(registered.Subject), Username: text.Safe(named.Username),
		Groups: named.Groups, ID: text.Safe(registered.ID), Algorithm: text.Safe(algorithm),
	}, lifetime
}
