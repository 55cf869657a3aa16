package exchange

import (
	"cmp"
	"net/http"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
)

// A refusal is one reason for which an issuer gives no token. Its texts may name
// the {client}, {audience}, {scopes} and {account} of the exchange.
type refusal struct {
	// sign is the error code, or words of the description, by which it is known.
	sign          string
	code          fault.Code
	message, hint string
}

var unknownClient = refusal{
	code:    AccessDenied,
	message: `Kanidm has no OAuth2 client named "{client}"`,
	hint:    "set audience to a name from `kanidm system oauth2 list`, or run `kanidm system oauth2 create`",
}

// refusals are those that one sign tells apart. Of each kind's, the first that fits is taken.
var refusals = map[Kind][]refusal{
	// Kanidm sends no descriptions.
	Kanidm: {
		{"access_denied", AccessDenied,
			`Kanidm refused the scopes "{scopes}" on client "{client}": ` +
				"no scope map grants them all to the groups of the account {account}",
			"check scopes, and that `kanidm service-account get {account}` shows the account you mean; " +
				"then run `kanidm group add-members GROUP {account}` for a mapped group, or " +
				"`kanidm system oauth2 update-scope-map {client} GROUP {scopes}`, which replaces that group's scopes"},
		{"invalid_scope", AccessDenied,
			`Kanidm found a malformed scope in "{scopes}"`,
			"correct scopes: each is letters, digits and _, in parts joined by - . or :"},
		{"invalid_target", AccessDenied,
			`Kanidm refused the audience or resource for client "{client}"`,
			"remove resource, or set it to one of the client's redirect origins"},
	},
	// The descriptions are those of Keycloak and Dex whose error code alone would point
	// at the wrong setting. If a later version rewords one, the code decides.
	Generic: {
		{"token exchange is not enabled", AccessDenied,
			`client "{client}" may not exchange tokens`,
			"in Keycloak, turn on Standard Token Exchange in that client's settings"},
		{"Public client is not allowed", AccessDenied,
			`client "{client}" is public, so it may not exchange tokens`,
			"in Keycloak, turn on Client authentication for that client, and put its secret in client_secret_file"},
		{"Audience not found", AccessDenied,
			`the issuer knows no audience "{audience}"`,
			"set audience to the ID of a client in the realm, or write `audience: none`"},
		{"Requested audience not available", AccessDenied,
			`audience "{audience}" is not granted to client "{client}"`,
			`in Keycloak, give client "{client}" an Audience mapper that includes "{audience}"`},
		{"Client is not within the token audience", CredentialRejected,
			`the subject token is not meant for client "{client}"`,
			`use a token that was issued to "{client}", or give the client that issued it an Audience mapper for that`},
		{"supports access tokens only", AccessDenied,
			"the issuer exchanges only its own access tokens",
			"remove subject_token_type, and put an access token of this realm in subject_token_file"},
		{"requested_token_type unsupported", AccessDenied,
			"the issuer does not issue the requested type of token",
			"remove requested_token_type"},
		{"connector does not exist", AccessDenied,
			"the issuer does not know which connector checks the subject token",
			"set `parameters: {connector_id: ID}` to the id of a connector in Dex's settings"},
		{"invalid_scope", AccessDenied,
			`the issuer refused the scopes "{scopes}"`,
			"set scopes to those that this client is granted, or write `scopes: none`; the default is `openid groups`"},
		{"invalid_target", AccessDenied,
			`the issuer refused audience "{audience}"`, checkGrantsHint},
		{"access_denied", AccessDenied,
			`the issuer refused audience "{audience}" or its scopes`, checkGrantsHint},
	},
}

const checkGrantsHint = "check audience, resource and scopes against what the issuer grants this client"

// refuse fills in a refusal's texts.
func (a *attempt) refuse(r refusal) *Error {
	apiToken, _ := jwt.ParseAPIToken(a.subjectToken)
	names := strings.NewReplacer(
		"{client}", a.ClientID, "{audience}", a.addressee, "{scopes}", strings.Join(a.Scopes, " "),
		"{account}", apiToken.Account())
	return a.Fail(r.code, names.Replace(r.message), names.Replace(r.hint))
}

// explainRefusal gives meaning to a reply that holds no token.
func (a *attempt) explainRefusal() *Error {
	code, description := a.answer.Error, a.answer.Description
	if a.IsOutage() {
		return a.Unexpected()
	}
	for _, known := range refusals[a.Kind] {
		if code == known.sign || strings.Contains(description, known.sign) {
			return a.refuse(known)
		}
	}
	isKanidm, isUnauthorized := a.Kind == Kanidm, a.Status == http.StatusUnauthorized
	switch {
	// Kanidm sends these with status 400, but they pass.
	case code == "server_error", code == "temporarily_unavailable":
		return a.Fail(IssuerUnavailable, a.server+" reported a fault of its own ("+code+")",
			"look at the issuer's log; tokenbroker keeps retrying")
	case isKanidm && isUnauthorized && len(a.Body) == 0:
		return a.refuse(unknownClient)
	case isKanidm && code == "invalid_request":
		return a.explainInvalidRequest()
	case isKanidm:
	case code == "invalid_request", code == "invalid_grant", code == "invalid_token":
		return a.explainRefusedSubject()
	// Keycloak answers a wrong secret with unauthorized_client, so the status comes first.
	case code == "invalid_client", isUnauthorized:
		return a.Fail(AccessDenied, `the issuer does not accept client "`+a.ClientID+`", or its secret`,
			"check client_id and client_secret_file, since few clients may exchange without a secret; "+
				"if both are right, try `client_auth: basic` and `client_auth: post`")
	case code == "unauthorized_client", code == "unsupported_grant_type":
		return a.Fail(AccessDenied, "the issuer does not let this client exchange tokens ("+code+")",
			"turn on token exchange (RFC 8693) for the client at the issuer")
	}
	a.TokenEndpoint = "" // It may have moved, so the next attempt begins with discovery.
	return a.Unexpected()
}

// clockHint follows the cure for a token that has expired by the issuer's clock.
const clockHint = "; if that time has not come yet, the issuer's clock is wrong: turn on NTP"

func (a *attempt) hasPassed(expiry time.Time) bool {
	return !expiry.IsZero() && !expiry.After(a.ServerTime())
}

func (a *attempt) explainRefusedSubject() *Error {
	message := "the issuer refused the subject token"
	hint := "check that subject_token_file holds a current token of the kind named by subject_token_type"
	if _, expiry := jwt.Times(a.subjectToken); a.hasPassed(expiry) {
		message += ", which expired at " + expiry.Format(time.RFC3339)
		hint = jwt.RenewHint + clockHint
	}
	return a.Fail(CredentialRejected, message, hint)
}

// explainInvalidRequest tells apart the many causes for which Kanidm has that one code.
func (a *attempt) explainInvalidRequest() *Error {
	// RFC 8693, section 2.1: the resource is optional, and otherwise an absolute URL without a fragment.
	isBadResource := a.Resource != "" && !strings.Contains(a.Resource, ":") || strings.Contains(a.Resource, "#")
	isBadType := a.SubjectTokenType != accessTokenType ||
		cmp.Or(a.RequestedTokenType, accessTokenType) != accessTokenType
	if isBadResource || isBadType || len(a.Scopes) == 0 {
		return a.Fail(AccessDenied,
			"Kanidm refuses a malformed resource and a request without a scope, and exchanges only access tokens",
			"set resource to an absolute URL without a # part, or remove it; set scopes, and no token types")
	}
	token, isAPIToken := jwt.ParseAPIToken(a.subjectToken)
	cause := ` "` + token.Label + `": it has been revoked, its account is not valid, or another server issued it`
	// Kanidm answers alike for a revoked token and an expired account, which no new token mends.
	hint := "if `kanidm service-account validity show " + token.Account() + "` says that the account has expired, " +
		"mend that with `validity expire-at`; else the token is at fault: " + jwt.ReplaceHint
	switch {
	case !isAPIToken:
		cause, hint = ": it is malformed, or is not a service account's API token", jwt.ReplaceHint
	case token.Compact:
		cause = ": it has expired or been revoked, or its account is not valid"
	case a.hasPassed(token.Expiry):
		cause = ` "` + token.Label + `": it expired at ` + token.Expiry.Format(time.RFC3339)
		hint = jwt.ReplaceHint + clockHint
	}
	return a.Fail(CredentialRejected, "Kanidm refused the API token"+cause, hint)
}
