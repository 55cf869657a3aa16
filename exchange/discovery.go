package exchange

import (
	"context"
	"crypto"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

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

// metadata is an issuer's discovery document, with its keys once those have been fetched.
type metadata struct {
	Issuer        string
	TokenEndpoint string   `json:"token_endpoint"`
	KeysURL       string   `json:"jwks_uri"`
	GrantTypes    []string `json:"grant_types_supported"`
	AuthMethods   []string `json:"token_endpoint_auth_methods_supported"`
	keys          []crypto.PublicKey
}

const tooOldHint = "upgrade Kanidm to 1.9 or later"

// Discover fetches the issuer's metadata anew and sends no credential. With an
// error, which is an *Error, it still returns whatever the issuer revealed.
func (c *Client) Discover(ctx context.Context) (IssuerInfo, error) {
	a := attempt{settings: c.settings}
	err := a.discover(ctx)
	if a.Reply == nil {
		return IssuerInfo{}, err
	}
	return IssuerInfo{
		Answered: true, URL: a.Issuer, KanidmVersion: a.KanidmVersion(), ClockSkew: a.ClockSkew(),
		TooOld: err != nil && fault.From(err).Hint == tooOldHint,
	}, err
}

// discover decides where the subject token may go. It keeps only a document that has passed every check.
func (a *attempt) discover(ctx context.Context) error {
	// A server without OpenID Connect treats the first path like any other that it does not know: with 404,
	// with 401, or with a login page. It describes itself at the second (RFC 8414, section 3.1).
	host, path, _ := strings.Cut(strings.TrimPrefix(a.issuer, "https://"), "/")
	addresses := []string{
		a.issuer + "/.well-known/openid-configuration",
		strings.TrimSuffix("https://"+host+"/.well-known/oauth-authorization-server/"+path, "/"),
	}
	var found metadata
	isFound, isKanidm := false, a.Kind == Kanidm
	for _, address := range addresses {
		if err := a.send(ctx, a.newRequest("discovery", address)); err != nil {
			return err
		}
		isFound = a.Decode(&found) && found.Issuer != ""
		if isFound || isKanidm || a.IsOutage() {
			break
		}
	}
	const hint = "set issuer_url to the address that the issuer calls itself, which for Kanidm is origin in " +
		"server.toml; to dial another, set issuer_address"
	switch {
	// An ingress also answers 404 while Kanidm is away, but without Kanidm's headers.
	case isKanidm && a.Status == http.StatusNotFound && a.KanidmVersion()+a.OperationID() != "":
		return a.refuse(unknownClient)
	case !isFound:
		return a.Unexpected()
	case strings.TrimRight(found.Issuer, "/") != a.issuer:
		message := fmt.Sprintf("the issuer at %s calls itself %.200q", a.issuer, found.Issuer)
		return a.Fail(TokenInvalid, message, hint).Without()
	case !a.mayCall(found.TokenEndpoint), found.KeysURL != "" && !a.mayCall(found.KeysURL):
		return a.Fail(TokenInvalid,
			"the discovery document of "+a.issuer+" names an endpoint that is not https://, or is on another host",
			"correct the issuer's public address in its own settings, or "+hint)
	case isKanidm && len(found.GrantTypes) > 0 && !slices.Contains(found.GrantTypes, exchangeGrant):
		return a.Fail(IssuerUnavailable, "Kanidm "+a.KanidmVersion()+" is too old to exchange tokens", tooOldHint)
	}
	a.metadata = found
	return nil
}

// mayCall keeps Kanidm to its own origin. Other issuers may spread over several hosts.
func (a *attempt) mayCall(endpoint string) bool {
	return isHTTPS(endpoint) && (a.Kind == Generic || transport.Within(endpoint, a.IssuerURL))
}

func (a *attempt) fetchKeys(ctx context.Context) error {
	if a.KeysURL == "" {
		return a.invalid("must be signed, but the issuer publishes no keys",
			"have the issuer list jwks_uri in its discovery document")
	}
	published, reply, err := jwt.FetchKeys(ctx, a.Transport, a.newRequest("fetching its signing keys", a.KeysURL))
	if err != nil {
		if reply != nil {
			a.TokenEndpoint = "" // The keys may have moved, so the next attempt begins with discovery.
		}
		return err
	}
	a.keys = nil
	for _, key := range published {
		a.keys = append(a.keys, key.Key)
	}
	return nil
}
