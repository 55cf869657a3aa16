package exchange

import (
	"context"
	"crypto"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/tokenbroker/tokenbroker/internal/budget"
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
		return info, failure.without(Credentials{})
	}
	return info, nil
}

func (c *Client) discover(ctx context.Context) (*discovery, IssuerInfo, *Error) {
	r, failure := c.get(ctx, c.issuer+"/.well-known/openid-configuration")
	// A server without OpenID Connect treats that path like any other that it does
	// not know: with 404, with 401, or with a login page.
	if failure == nil && c.config.Kind == Generic && r.metadata() == nil && !r.isOutage() {
		r, failure = c.get(ctx, oauthMetadataURL(c.issuer))
	}
	if failure != nil {
		return nil, IssuerInfo{}, failure
	}
	info := IssuerInfo{Answered: true, KanidmVersion: r.kanidmVersion(), ClockSkew: r.clockSkew()}
	// An ingress also answers 404 while Kanidm is away, but without Kanidm's headers.
	if r.status == http.StatusNotFound && c.config.Kind == Kanidm && (info.KanidmVersion != "" || r.operationID() != "") {
		return nil, info, c.unknownClient(r)
	}
	d := r.metadata()
	if d == nil {
		return nil, info, c.unexpected("discovery request", r)
	}
	if failure := c.checkEndpoints(d, r); failure != nil {
		return nil, info, failure
	}
	info.URL = d.Issuer
	if c.config.Kind == Kanidm && len(d.GrantTypes) > 0 && !slices.Contains(d.GrantTypes, exchangeGrant) {
		info.TooOld = true
		return nil, info, r.fail(IssuerUnavailable,
			strings.TrimSpace("Kanidm "+info.KanidmVersion)+" is too old to exchange tokens", "upgrade Kanidm to 1.9 or later")
	}
	return d, info, nil
}

// metadata is nil unless the reply is a discovery document.
func (r *response) metadata() *discovery {
	var d discovery
	if r.status != http.StatusOK || json.Unmarshal(r.body, &d) != nil || d.Issuer == "" {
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
func (c *Client) checkEndpoints(d *discovery, r *response) *Error {
	const hint = "set issuer_url to the address that the issuer calls itself; for Kanidm that is origin in server.toml"
	switch {
	case strings.TrimRight(d.Issuer, "/") != c.issuer:
		return r.fail(TokenInvalid, fmt.Sprintf("the issuer at %s calls itself %.200q", c.issuer, d.Issuer), hint)
	case !isHTTPS(d.TokenEndpoint), d.KeysURL != "" && !isHTTPS(d.KeysURL):
		return r.fail(TokenInvalid, "the discovery document of "+c.issuer+" names an endpoint that is not https://",
			"correct the issuer's public address in its own settings")
	case c.config.Kind == Kanidm && (host(d.TokenEndpoint) != host(c.issuer) || host(d.KeysURL) != host(c.issuer)):
		return r.fail(TokenInvalid, "the discovery document of "+c.issuer+" names an endpoint on another host", hint)
	}
	return nil
}

func host(rawURL string) string {
	u, err := url.Parse(rawURL)
	if err != nil {
		return ""
	}
	return u.Host
}

// fetchKeys stands in for go-oidc's remote key set, whose errors cannot tell an
// outage from a bad signature and quote the reply's body.
func (c *Client) fetchKeys(ctx context.Context, d *discovery) *Error {
	if d.KeysURL == "" {
		return c.invalid("is signed, but the issuer publishes no keys", "have the issuer list jwks_uri in its discovery document")
	}
	r, failure := c.get(ctx, d.KeysURL)
	if failure != nil {
		failure.Message += " (fetching its signing keys)"
		return failure
	}
	var document struct {
		Keys []json.RawMessage `json:"keys"`
	}
	if r.status != http.StatusOK || json.Unmarshal(r.body, &document) != nil || document.Keys == nil {
		c.endpoint.Store(nil) // The keys may have moved.
		return c.unexpected("request for its signing keys", r)
	}
	var keys keySet
	for _, raw := range document.Keys {
		// RFC 7517, section 5: skip the keys that we do not understand.
		var key jose.JSONWebKey
		if key.UnmarshalJSON(raw) == nil && key.IsPublic() && key.Use != "enc" {
			keys = append(keys, key.Key)
		}
	}
	c.keys.Store(&keys)
	return nil
}
