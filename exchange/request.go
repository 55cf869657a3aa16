package exchange

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/tokenbroker/tokenbroker/internal/text"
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

// A tokenReply holds a token or a refusal (RFC 6749, section 5). It has no field for the refresh token.
type tokenReply struct {
	AccessToken string      `json:"access_token"`
	IDToken     string      `json:"id_token"`
	IssuedType  string      `json:"issued_token_type"`
	ExpiresIn   json.Number `json:"expires_in"`
	Error       string
	Description string `json:"error_description"`
}

// request makes the exchange itself.
func (a *attempt) request(ctx context.Context) error {
	fields := map[string]string{
		"grant_type":           exchangeGrant,
		"subject_token":        a.subjectToken,
		"subject_token_type":   a.SubjectTokenType,
		"audience":             a.Audience,
		"resource":             a.Resource,
		"requested_token_type": a.RequestedTokenType,
	}
	maps.Copy(fields, a.Parameters)
	// The style is always explicit. Left to guess, x/oauth2 first tries a Basic
	// header, which Kanidm refuses even when the secret in it is empty.
	grant := clientcredentials.Config{
		ClientID: a.ClientID, TokenURL: a.TokenEndpoint, Scopes: a.Scopes,
		EndpointParams: url.Values{}, AuthStyle: oauth2.AuthStyleInParams,
	}
	for name, value := range fields {
		if value != "" {
			grant.EndpointParams.Set(name, value)
		}
	}
	if a.Kind == Generic && a.clientSecret != "" {
		grant.ClientSecret = a.clientSecret
		// RFC 8414, section 2: a server that lists no method takes Basic.
		if a.ClientAuth == ClientAuthBasic ||
			a.ClientAuth == "" && !slices.Contains(a.AuthMethods, "client_secret_post") {
			grant.AuthStyle = oauth2.AuthStyleInHeader
		}
	}

	_, err := grant.Token(context.WithValue(ctx, oauth2.HTTPClient, &http.Client{Transport: a}))
	if unanswered, ok := errors.AsType[*Error](err); ok {
		return unanswered
	}
	// Any other error is never shown, since it quotes the body.
	if json.Unmarshal(a.Body, &a.answer) == nil && err == nil {
		return nil
	}
	failure := a.explainRefusal()
	if a.answer.Description != "" {
		failure.Message += ": " + text.Quoted(a.answer.Description, a.subjectToken, a.clientSecret)
	}
	return failure
}

// RoundTrip takes the request that x/oauth2 has built to the issuer, and keeps
// the reply, whose headers that library does not show.
func (a *attempt) RoundTrip(r *http.Request) (*http.Response, error) {
	_ = r.ParseForm() // The library has just encoded it.
	request := a.newRequest("the exchange", a.TokenEndpoint)
	request.Header, request.Form, request.Public = r.Header, r.PostForm, false
	if err := a.send(r.Context(), request); err != nil {
		return nil, err
	}
	// Without its Location, the library's client cannot follow a redirect.
	a.Header.Del("Location")
	return &http.Response{StatusCode: a.Status, Header: a.Header, Body: io.NopCloser(bytes.NewReader(a.Body))}, nil
}

// newRequest is for one step of the protocol. Whoever keeps a token fresh paces the retries, to spare the issuer.
func (a *attempt) newRequest(step, url string) transport.Request {
	return transport.Request{
		Server: a.server + " at " + a.IssuerURL + " (" + step + ")", CASetting: "issuer_ca_file",
		URL: url, Public: true, CallerRetries: true,
	}
}

func (a *attempt) send(ctx context.Context, request transport.Request) (err error) {
	a.Reply, err = transport.Send(ctx, a.Transport, request)
	return err
}
