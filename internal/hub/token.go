package hub

import (
	"bytes"
	"cmp"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/hubwire"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

const (
	maxFormSize = 32 << 10
	// A parsed field takes far more memory than the two bytes that can spell it.
	maxFields = 32

	accessTokenType = "urn:ietf:params:oauth:token-type:access_token"
	idTokenType     = "urn:ietf:params:oauth:token-type:id_token"
)

var tokenTypes = []string{accessTokenType, idTokenType, hubwire.JWTType}

// serveToken is the token exchange of RFC 8693.
func serveToken(q *request) *refusal {
	// Only the body is read, because a token in a URL ends up in logs.
	body, err := io.ReadAll(http.MaxBytesReader(q.w, q.r.Body, maxFormSize))
	if err != nil || bytes.Count(body, []byte("&")) >= maxFields {
		return badRequest.saying("the form must have at most 32 fields and 32 KiB, and arrive within 5 s")
	}
	form, err := url.ParseQuery(string(body))
	if err != nil {
		return badRequest.saying("the form is not URL-encoded")
	}
	issued := cmp.Or(form.Get("requested_token_type"), accessTokenType)
	if refused := q.checkForm(form, issued); refused != nil {
		return refused
	}
	if refused := q.obtain(form.Get("audience")); refused != nil {
		return refused
	}
	spec, token := q.credential.spec, q.token
	for _, resource := range form["resource"] {
		if resource != "" && !transport.Within(resource, spec.URL) {
			return badTarget.saying("resource is not within the target's url")
		}
	}
	if issued == idTokenType && spec.Credential.Exchange.Token != exchange.IDToken ||
		issued == hubwire.JWTType && token.Claims.Algorithm == "" {
		return badRequest.saying("the target's token is not of the requested_token_type")
	}
	// The token is shared, so its scope is the target's, whatever the caller asked for.
	return answer(q, hubwire.Token{
		AccessToken: token.Value.Reveal(), IssuedTokenType: issued, TokenType: "Bearer",
		Scope:     strings.Join(spec.Credential.Exchange.Scopes, " "),
		ExpiresIn: int64(token.Remaining().Seconds()), Lifetime: int64(token.Lifetime().Seconds()),
		RenewWithin: int64(token.RenewWithin.Seconds()),
	})
}

// checkForm checks all that needs no knowledge of the caller, and notes what the form asks for.
func (q *request) checkForm(form url.Values, requested string) *refusal {
	for name, values := range form {
		if len(values) > 1 && name != "audience" && name != "resource" {
			return badRequest.saying("a field is given more than once")
		}
	}
	minTTL, badTTL := strconv.ParseUint(cmp.Or(form.Get(hubwire.MinTTLField), "0"), 10, 31)
	q.minTTL, q.replaces = time.Duration(minTTL)*time.Second, form.Get(hubwire.ReplacesField)
	// A token that curl reads from a file brings its newline along.
	q.callersToken = strings.TrimSpace(form.Get("subject_token"))
	switch grant := form.Get("grant_type"); {
	case grant != "" && grant != hubwire.ExchangeGrant:
		return badGrantType.saying("grant_type must be " + hubwire.ExchangeGrant)
	case grant == "" || q.callersToken == "":
		return badRequest.saying("grant_type or subject_token is missing; they belong in the body, as a form")
	case !slices.Contains(tokenTypes, form.Get("subject_token_type")) || !slices.Contains(tokenTypes, requested):
		return badRequest.saying("subject_token_type and requested_token_type must be among " + text.Brief(tokenTypes))
	case form.Get("actor_token") != "":
		return badRequest.saying("the hub takes no actor_token")
	case badTTL != nil:
		return badRequest.saying(hubwire.MinTTLField + " must be a number of seconds")
	case len(form["audience"]) != 1:
		return badTarget.saying("audience must be given once, as the name of a target")
	}
	return nil
}
