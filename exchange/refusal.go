package exchange

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// refusal gives meaning to a reply that holds no token (RFC 6749, section 5.2).
func (c *Client) refusal(d *discovery, r *transport.Reply, credentials Credentials) *Error {
	var reply struct {
		Error       string `json:"error"`
		Description string `json:"error_description"`
	}
	_ = json.Unmarshal(r.Body, &reply)
	var failure *Error
	switch {
	case r.IsOutage():
	// Kanidm sends these with status 400, but they pass.
	case reply.Error == "server_error" || reply.Error == "temporarily_unavailable":
		failure = r.Fail(IssuerUnavailable, c.name()+" reported a fault of its own ("+reply.Error+")",
			"look at the issuer's log; tokenbroker keeps retrying")
	case c.config.Kind == Kanidm:
		failure = c.kanidmRefusal(r, reply.Error, credentials.SubjectToken)
	default:
		failure = c.genericRefusal(d, r, reply.Error, reply.Description, credentials)
	}
	if failure == nil {
		if !r.IsOutage() {
			c.endpoint.Store(nil) // The endpoint may have moved.
		}
		failure = during("the exchange", r.Unexpected())
	}
	if reply.Description != "" {
		failure.Message += ": " + text.Quoted(reply.Description, credentials.secrets()...)
	}
	return failure
}

// kanidmRefusal supplies the descriptions that Kanidm leaves out.
func (c *Client) kanidmRefusal(r *transport.Reply, code string, subjectToken Secret) *Error {
	client, scopes := c.config.Audience, strings.Join(c.config.Scopes, " ")
	switch {
	case r.Status == http.StatusUnauthorized && len(r.Body) == 0:
		return c.unknownClient(r)
	case code == "invalid_request":
		return c.kanidmInvalidRequest(r, subjectToken)
	case code == "access_denied":
		info, _ := jwt.ParseAPIToken(subjectToken.Reveal())
		return r.Fail(AccessDenied,
			fmt.Sprintf("Kanidm refused the scopes %q on client %q: no scope map grants them all to the groups of %s",
				scopes, client, strings.TrimSpace("the account "+info.AccountID)),
			fmt.Sprintf("check scopes, and that `kanidm service-account get %[1]s` shows the account you mean; then run `kanidm group add-members GROUP %[1]s` for a mapped group, "+
				"or `kanidm system oauth2 update-scope-map %s GROUP %s`, which replaces that group's scopes", info.Account(), client, scopes))
	case code == "invalid_scope":
		return r.Fail(AccessDenied, fmt.Sprintf("Kanidm found a malformed scope in %q", scopes),
			"correct scopes: each is letters, digits and _, in parts joined by - . or :")
	case code == "invalid_target":
		return r.Fail(AccessDenied, fmt.Sprintf("Kanidm refused the audience or resource for client %q", client),
			"remove resource, or set it to one of the client's redirect origins")
	}
	return nil
}

func (c *Client) kanidmInvalidRequest(r *transport.Reply, subjectToken Secret) *Error {
	const refused = "Kanidm refused the API token"
	info, isAPIToken := jwt.ParseAPIToken(subjectToken.Reveal())
	switch requested := c.config.RequestedTokenType; {
	case len(c.config.Scopes) == 0:
		return r.Fail(AccessDenied, "Kanidm refused an exchange without a scope", "set scopes, for example to `openid groups`")
	case c.config.SubjectTokenType != accessTokenType, requested != "" && requested != accessTokenType:
		return r.Fail(AccessDenied, "Kanidm exchanges only access tokens", "remove subject_token_type and requested_token_type")
	case !isResource(c.config.Resource):
		return r.Fail(AccessDenied, "Kanidm refused a malformed resource", "set resource to an absolute URL without a # part, or remove it")
	case !isAPIToken:
		return r.Fail(CredentialRejected, refused+": it is malformed, or is not a service account's API token", jwt.ReplaceHint)
	case !info.Expiry.IsZero() && !info.Expiry.After(r.ServerTime()):
		return r.Fail(CredentialRejected,
			fmt.Sprintf("%s %q: it expired at %s", refused, info.Label, info.Expiry.Format(time.RFC3339)), expiredHint(info.Expiry, r, jwt.ReplaceHint))
	case info.Compact:
		return r.Fail(CredentialRejected, refused+": it has expired or been revoked, or its account is not valid", info.RefusedHint())
	}
	return r.Fail(CredentialRejected,
		fmt.Sprintf("%s %q: it has been revoked, its account is not valid, or another server issued it", refused, info.Label),
		info.RefusedHint())
}

// expiredHint blames the issuer's clock when the token is still good by ours.
func expiredHint(expiry time.Time, r *transport.Reply, replace string) string {
	if skew := r.ClockSkew(); skew > 0 && expiry.After(r.Received) {
		return fmt.Sprintf("the issuer's clock is %s ahead of this one: turn on NTP on both; if the issuer's is right, %s", skew, replace)
	}
	return replace
}

// isResource follows RFC 8693, section 2.1. The parameter is optional.
func isResource(resource string) bool {
	u, err := url.Parse(resource)
	return resource == "" || err == nil && u.IsAbs() && !strings.Contains(resource, "#")
}

func (c *Client) unknownClient(r *transport.Reply) *Error {
	return r.Fail(AccessDenied, fmt.Sprintf("Kanidm has no OAuth2 client named %q", c.config.Audience),
		"set audience to a name from `kanidm system oauth2 list`, or create the client with `kanidm system oauth2 create`")
}
