package exchange

import (
	"context"
	"crypto"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// IssuerInfo is what an issuer tells anyone who asks.
type IssuerInfo struct {
	// Answered means that DNS and TLS worked and a reply came.
	Answered bool
	// URL is the "iss" of its tokens.
	URL string
	// KanidmVersion is empty for other issuers.
	KanidmVersion string
	// TooOld marks a Kanidm from before token exchange.
	TooOld bool
	// ClockSkew is how far its clock is ahead of the local one.
	ClockSkew time.Duration
}

type discovery struct {
	Issuer        string   `json:"issuer"`
	TokenEndpoint string   `json:"token_endpoint"`
	KeysURL       string   `json:"jwks_uri"`
	GrantTypes    []string `json:"grant_types_supported"`
	ClientAuth    []string `json:"token_endpoint_auth_methods_supported"`
}

type keySet []crypto.PublicKey

// Discover fetches the issuer's metadata anew and sends no credential. With an
// error, which is an *Error, it still returns whatever the issuer revealed.
func (c *Client) Discover(ctx context.Context) (IssuerInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, budget.Exchange)
	defer cancel()
	_, info, failure := c.discover(ctx)
	if failure != nil {
		return info, failure.Without()
	}
	return info, nil
}

func (c *Client) discover(ctx context.Context) (*discovery, IssuerInfo, *Error) {
	r, err := transport.Send(ctx, c.config.Transport, c.newRequest(c.issuer+"/.well-known/openid-configuration"))
	// A server without OpenID Connect treats that path like any other that it does
	// not know: with 404, with 401, or with a login page.
	if err == nil && c.config.Kind == Generic && metadata(r) == nil && !r.IsOutage() {
		r, err = transport.Send(ctx, c.config.Transport, c.newRequest(oauthMetadataURL(c.issuer)))
	}
	if err != nil {
		return nil, IssuerInfo{}, fault.From(err)
	}
	info := IssuerInfo{Answered: true, KanidmVersion: r.KanidmVersion(), ClockSkew: r.ClockSkew()}
	// An ingress also answers 404 while Kanidm is away, but without Kanidm's headers.
	if r.Status == http.StatusNotFound && c.config.Kind == Kanidm && (info.KanidmVersion != "" || r.OperationID() != "") {
		return nil, info, c.unknownClient(r)
	}
	d := metadata(r)
	if d == nil {
		return nil, info, during("discovery", r.Unexpected())
	}
	if failure := c.checkEndpoints(d, r); failure != nil {
		return nil, info, failure
	}
	info.URL = d.Issuer
	if c.config.Kind == Kanidm && len(d.GrantTypes) > 0 && !slices.Contains(d.GrantTypes, exchangeGrant) {
		info.TooOld = true
		return nil, info, r.Fail(IssuerUnavailable,
			strings.TrimSpace("Kanidm "+info.KanidmVersion)+" is too old to exchange tokens", "upgrade Kanidm to 1.9 or later")
	}
	return d, info, nil
}

// metadata is nil unless the reply is a discovery document.
func metadata(r *transport.Reply) *discovery {
	var d discovery
	if !r.Decode(&d) || d.Issuer == "" {
		return nil
	}
	return &d
}

// oauthMetadataURL is where a server without OpenID Connect describes itself (RFC 8414, section 3.1).
func oauthMetadataURL(issuer string) string {
	host, path, _ := strings.Cut(strings.TrimPrefix(issuer, "https://"), "/")
	return strings.TrimSuffix("https://"+host+"/.well-known/oauth-authorization-server/"+path, "/")
}

// checkEndpoints decides where the subject token may go.
func (c *Client) checkEndpoints(d *discovery, r *transport.Reply) *Error {
	const hint = "set issuer_url to the address that the issuer calls itself; for Kanidm that is origin in server.toml"
	origin := c.config.IssuerURL
	switch {
	case strings.TrimRight(d.Issuer, "/") != c.issuer:
		return r.Fail(TokenInvalid, fmt.Sprintf("the issuer at %s calls itself %.200q", c.issuer, d.Issuer), hint)
	case !isHTTPS(d.TokenEndpoint), d.KeysURL != "" && !isHTTPS(d.KeysURL):
		return r.Fail(TokenInvalid, "the discovery document of "+c.issuer+" names an endpoint that is not https://",
			"correct the issuer's public address in its own settings")
	case c.config.Kind == Kanidm && (!transport.Within(d.TokenEndpoint, origin) || !transport.Within(d.KeysURL, origin)):
		return r.Fail(TokenInvalid, "the discovery document of "+c.issuer+" names an endpoint on another host", hint)
	}
	return nil
}

func (c *Client) fetchKeys(ctx context.Context, d *discovery) *Error {
	if d.KeysURL == "" {
		return c.invalid("is signed, but the issuer publishes no keys", "have the issuer list jwks_uri in its discovery document")
	}
	published, reply, err := jwt.FetchKeys(ctx, c.config.Transport, c.newRequest(d.KeysURL))
	if err != nil {
		if reply != nil {
			c.endpoint.Store(nil) // The keys may have moved.
		}
		return during("fetching its signing keys", fault.From(err))
	}
	var keys keySet
	for _, key := range published {
		keys = append(keys, key.Key)
	}
	c.keys.Store(&keys)
	return nil
}

// during says which step of the protocol has failed.
func during(step string, failure *Error) *Error {
	failure.Message += " (" + step + ")"
	return failure
}
