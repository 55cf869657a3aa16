package exchange

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/tokenbroker/tokenbroker/internal/transport"
)

const (
	exchangeGrant   = "urn:ietf:params:oauth:grant-type:token-exchange"
	accessTokenType = "urn:ietf:params:oauth:token-type:access_token"
	idTokenType     = "urn:ietf:params:oauth:token-type:id_token"
)

// tokenReply has no field for the refresh token, which is dropped.
type tokenReply struct {
	*response   `json:"-"`
	AccessToken string      `json:"access_token"`
	IDToken     string      `json:"id_token"`
	IssuedType  string      `json:"issued_token_type"`
	ExpiresIn   json.Number `json:"expires_in"`
}

func (c *Client) request(ctx context.Context, d *discovery, credentials Credentials) (*tokenReply, *Error) {
	form := url.Values{}
	for name, value := range map[string]string{
		"grant_type":           exchangeGrant,
		"subject_token":        credentials.SubjectToken.Reveal(),
		"subject_token_type":   c.config.SubjectTokenType,
		"audience":             c.config.Audience,
		"resource":             c.config.Resource,
		"requested_token_type": c.config.RequestedTokenType,
	} {
		if value != "" {
			form.Set(name, value)
		}
	}
	// The style is always explicit. Left to guess, x/oauth2 first tries a Basic
	// header, which Kanidm refuses even when the secret in it is empty.
	grant := clientcredentials.Config{
		ClientID: c.config.ClientID, TokenURL: d.TokenEndpoint, Scopes: c.config.Scopes,
		EndpointParams: form, AuthStyle: oauth2.AuthStyleInParams,
	}
	if secret := credentials.ClientSecret.Reveal(); c.config.Kind == Generic && secret != "" {
		grant.ClientSecret = secret
		// RFC 8414, section 2: a server that lists no method takes Basic.
		if !slices.Contains(d.ClientAuth, "client_secret_post") {
			grant.AuthStyle = oauth2.AuthStyleInHeader
		}
	}

	r := &response{transport: c.config.Transport}
	_, err := grant.Token(context.WithValue(ctx, oauth2.HTTPClient, transport.Client(r)))
	if r.status == 0 {
		return nil, c.unreachable(err)
	}
	// From here on err is never shown, since it quotes the body.
	reply := &tokenReply{response: r}
	if err != nil || r.status != http.StatusOK || json.Unmarshal(r.body, reply) != nil {
		return nil, c.refusal(r, credentials)
	}
	return reply, nil
}
