package exchange

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// genericRefusal reads the error of any issuer but Kanidm. It is nil for one that means nothing.
func (c *Client) genericRefusal(d *discovery, r *transport.Reply, code, description string, credentials Credentials) *Error {
	if failure := c.describedRefusal(r, description); failure != nil {
		return failure
	}
	switch code {
	case "invalid_request", "invalid_grant", "invalid_token":
		return subjectRefused(r, code, credentials.SubjectToken)
	case "invalid_scope":
		return r.Fail(AccessDenied, fmt.Sprintf("the issuer refused the scopes %q (%s)", strings.Join(c.config.Scopes, " "), code),
			"set scopes to those that the issuer grants this client, or write `scopes: none`; the default is `openid groups`")
	case "access_denied", "invalid_target":
		return r.Fail(AccessDenied, fmt.Sprintf("the issuer refused audience %q or its scopes (%s)", c.audience(), code),
			"check audience, resource and scopes against what the issuer grants this client")
	}
	switch {
	// Keycloak answers a wrong secret with unauthorized_client, so the status comes first.
	case code == "invalid_client" || r.Status == http.StatusUnauthorized:
		return c.clientRefused(d, r, credentials)
	case code == "unauthorized_client" || code == "unsupported_grant_type":
		return r.Fail(AccessDenied, "the issuer does not let this client exchange tokens ("+code+")",
			"turn on token exchange (RFC 8693) for the client at the issuer")
	}
	return nil
}

func subjectRefused(r *transport.Reply, code string, subjectToken Secret) *Error {
	if _, expiry := jwt.Times(subjectToken.Reveal()); !expiry.IsZero() && !expiry.After(r.ServerTime()) {
		return r.Fail(CredentialRejected, "the issuer refused the subject token, which expired at "+expiry.Format(time.RFC3339),
			expiredHint(expiry, r, jwt.RenewHint))
	}
	return r.Fail(CredentialRejected, "the issuer refused the subject token ("+code+")",
		"check that subject_token_file holds a current token of the kind named by subject_token_type")
}

func (c *Client) clientRefused(d *discovery, r *transport.Reply, credentials Credentials) *Error {
	if credentials.ClientSecret.Reveal() == "" {
		return r.Fail(AccessDenied, fmt.Sprintf("the issuer does not accept client %q without a secret", c.config.ClientID),
			"check client_id, and set client_secret_file")
	}
	other := ClientAuthBasic
	if c.clientAuth(d) == ClientAuthBasic {
		other = ClientAuthPost
	}
	return r.Fail(AccessDenied, fmt.Sprintf("the issuer does not accept client %q, or its secret", c.config.ClientID),
		fmt.Sprintf("check client_id and client_secret_file; if both are right, the client may be registered for `client_auth: %s`", other))
}

// describedRefusal knows the refusals of Keycloak and Dex whose error code alone
// would point at the wrong setting. If a later version rewords one, the code decides.
func (c *Client) describedRefusal(r *transport.Reply, description string) *Error {
	client, audience := c.config.ClientID, c.config.Audience
	says := func(words string) bool { return strings.Contains(description, words) }
	switch {
	case says("token exchange is not enabled"):
		return r.Fail(AccessDenied, fmt.Sprintf("client %q may not exchange tokens", client),
			"in Keycloak, turn on Standard Token Exchange in that client's settings")
	case says("Public client is not allowed"):
		return r.Fail(AccessDenied, fmt.Sprintf("client %q is public, so it may not exchange tokens", client),
			"in Keycloak, turn on Client authentication in that client's settings, and put its secret in client_secret_file")
	case says("Audience not found"):
		return r.Fail(AccessDenied, fmt.Sprintf("the issuer knows no audience %q", audience),
			"set audience to the ID of a client in the realm, or write `audience: none`")
	case says("Requested audience not available"):
		return r.Fail(AccessDenied, fmt.Sprintf("audience %q is not granted to client %q", audience, client),
			fmt.Sprintf("in Keycloak, give client %q an Audience mapper that includes %q", client, audience))
	case says("Client is not within the token audience"):
		return r.Fail(CredentialRejected, fmt.Sprintf("the subject token is not meant for client %q", client),
			fmt.Sprintf("use a token that was issued to %[1]q, or give the client that issued it an Audience mapper that includes %[1]q", client))
	case says("supports access tokens only"):
		return r.Fail(AccessDenied, "the issuer exchanges only its own access tokens",
			"remove subject_token_type, and put an access token of this realm in subject_token_file")
	case says("requested_token_type unsupported"):
		return r.Fail(AccessDenied, "the issuer does not issue the requested type of token", "remove requested_token_type")
	case says("connector does not exist"):
		return r.Fail(AccessDenied, "the issuer does not know which connector checks the subject token",
			"set `parameters: {connector_id: ID}` to the id of a connector in Dex's settings")
	}
	return nil
}
