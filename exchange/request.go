package exchange

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

const (
	exchangeGrant   = "urn:ietf:params:oauth:grant-type:token-exchange"
	accessTokenType = "urn:ietf:params:oauth:token-type:access_token"
	idTokenType     = "urn:ietf:params:oauth:token-type:id_token"
)

// IsProtocolField reports whether RFC 8693 or client authentication defines a
// form field, so that Config.Parameters may not hold it.
func IsProtocolField(name string) bool {
	return slices.Contains([]string{
		"grant_type", "subject_token", "subject_token_type", "actor_token", "actor_token_type",
		"audience", "resource", "scope", "requested_token_type", "client_id", "client_secret",
	}, strings.ToLower(name))
}

// tokenReply has no field for the refresh token, which is dropped.
type tokenReply struct {
	*transport.Reply `json:"-"`
	AccessToken      string      `json:"access_token"`
	IDToken          string      `json:"id_token"`
	IssuedType       string      `json:"issued_token_type"`
	ExpiresIn        json.Number `json:"expires_in"`
}

func (c *Client) request(ctx context.Context, d *discovery, credentials Credentials) (*tokenReply, *Error) {
	form := url.Values{}
	for name, value := range c.config.Parameters {
		form.Set(name, value)
	}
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
		if c.clientAuth(d) == ClientAuthBasic {
			grant.AuthStyle = oauth2.AuthStyleInHeader
		}
	}

	sender := &sender{client: c}
	_, err := grant.Token(context.WithValue(ctx, oauth2.HTTPClient, &http.Client{Transport: sender}))
	if sender.reply == nil {
		return nil, fault.From(cmp.Or(sender.err, err))
	}
	// From here on err is never shown, since it quotes the body.
	reply := &tokenReply{Reply: sender.reply}
	if err != nil || !reply.Decode(reply) {
		return nil, c.refusal(d, reply.Reply, credentials)
	}
	return reply, nil
}

// A sender takes the request that x/oauth2 has built to the issuer, and keeps
// the reply, whose headers that library does not show.
type sender struct {
	client *Client
	reply  *transport.Reply
	err    error
}

func (s *sender) RoundTrip(r *http.Request) (*http.Response, error) {
	request := s.client.newRequest(r.URL.String())
	request.Header, request.Public = r.Header, false
	request.Body, _ = io.ReadAll(r.Body) // It is in memory.
	if s.reply, s.err = transport.Send(r.Context(), s.client.config.Transport, request); s.err != nil {
		return nil, s.err
	}
	// Without its Location, the library's client cannot follow a redirect.
	header := http.Header{"Content-Type": s.reply.Header["Content-Type"]}
	return &http.Response{StatusCode: s.reply.Status, Header: header, Body: io.NopCloser(bytes.NewReader(s.reply.Body))}, nil
}

// newRequest asks for a public document. Whoever keeps a token fresh paces the retries, to spare the issuer.
func (c *Client) newRequest(url string) transport.Request {
	return transport.Request{
		Server: c.name() + " at " + c.config.IssuerURL, CASetting: "issuer_ca_file", URL: url, Public: true, CallerRetries: true,
	}
}

// clientAuth is the way in which the client's secret is sent.
func (c *Client) clientAuth(d *discovery) ClientAuth {
	switch {
	case c.config.ClientAuth != "":
		return c.config.ClientAuth
	case slices.Contains(d.ClientAuth, "client_secret_post"):
		return ClientAuthPost
	}
	// RFC 8414, section 2: a server that lists no method takes Basic.
	return ClientAuthBasic
}
