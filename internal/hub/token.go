package hub

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/hubwire"
	"github.com/tokenbroker/tokenbroker/internal/listen"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

const (
	maxFormSize = 32 << 10
	// A parsed field takes far more memory than the two bytes that can spell it.
	maxFields = 32

	formType        = "application/x-www-form-urlencoded"
	accessTokenType = "urn:ietf:params:oauth:token-type:access_token"
	idTokenType     = "urn:ietf:params:oauth:token-type:id_token"
)

var (
	tokenTypes = []string{accessTokenType, idTokenType, hubwire.JWTType}
	badTarget  = badRequest.withCode("invalid_target")
)

// serveToken is the token exchange of RFC 8693.
func (h *Hub) serveToken(w http.ResponseWriter, r *http.Request) {
	q := h.newRequest(w, r, routeToken)
	defer q.finish()
	if reply, refused := q.exchange(); refused != nil {
		q.refuse(refused)
	} else {
		listen.WriteJSON(w, http.StatusOK, reply)
	}
}

func (q *request) exchange() (reply hubwire.Token, refused *refusal) {
	form, refused := q.readForm()
	if refused == nil {
		refused = q.checkForm(form)
	}
	if refused != nil {
		return reply, refused
	}
	issued := cmp.Or(form.Get("requested_token_type"), accessTokenType)
	wrongType := badRequest.saying("the target's token is not of the requested_token_type")
	token, refused := q.obtain(form.Get("audience"), func(c *credential) *refusal {
		isForeign := func(resource string) bool { return resource != "" && !transport.Within(resource, c.spec.URL) }
		switch {
		case c.proxy != nil:
			return deny("the target is static, so its credential never leaves the hub")
		case slices.ContainsFunc(form["resource"], isForeign):
			return badTarget.saying("resource is not within the target's url")
		case issued == idTokenType && c.spec.Credential.Exchange.Token != exchange.IDToken:
			return wrongType
		}
		return nil
	})
	if refused == nil && issued == hubwire.JWTType && token.Claims.Algorithm == "" {
		refused = wrongType
	}
	if refused != nil {
		return reply, refused
	}
	q.jti = token.Claims.ID
	refused = q.recordGrant("")
	// The token is shared, so its scope is the target's, whatever the caller asked for.
	return hubwire.Token{
		AccessToken: token.Value.Reveal(), IssuedTokenType: issued, TokenType: "Bearer",
		Scope:     strings.Join(q.credential.spec.Credential.Exchange.Scopes, " "),
		ExpiresIn: int64(token.Remaining().Seconds()), Lifetime: int64(token.Lifetime().Seconds()),
		RenewWithin: int64(token.RenewWithin.Seconds()),
	}, refused
}

// readForm reads only the body, because a token in a URL ends up in logs.
func (q *request) readForm() (url.Values, *refusal) {
	if mediaType, _, _ := mime.ParseMediaType(q.r.Header.Get("Content-Type")); mediaType != formType {
		return nil, badRequest.saying("the Content-Type must be " + formType)
	}
	body, err := io.ReadAll(http.MaxBytesReader(q.w, q.r.Body, maxFormSize))
	encoded := string(body)
	switch _, isTooLarge := errors.AsType[*http.MaxBytesError](err); {
	case isTooLarge:
		return nil, badRequest.saying(fmt.Sprintf("the form is larger than the limit of %d KiB", maxFormSize>>10))
	case err != nil:
		return nil, badRequest.saying("the form did not arrive whole and in time")
	case strings.Count(encoded, "&") >= maxFields:
		return nil, badRequest.saying(fmt.Sprintf("the form has more than %d fields", maxFields))
	}
	form, err := url.ParseQuery(encoded)
	if err != nil {
		return nil, badRequest.saying("the form is not URL-encoded")
	}
	return form, nil
}

// checkForm checks all that needs no knowledge of the caller, and notes what the form asks for.
func (q *request) checkForm(form url.Values) *refusal {
	for name, values := range form {
		if len(values) > 1 && name != "audience" && name != "resource" {
			return badRequest.saying("a field is given more than once")
		}
	}
	minTTL, badTTL := strconv.ParseUint(cmp.Or(form.Get(hubwire.MinTTLField), "0"), 10, 31)
	q.minTTL, q.replaces = time.Duration(minTTL)*time.Second, form.Get(hubwire.ReplacesField)
	// A token that curl reads from a file brings its newline along.
	q.callersToken = strings.TrimSpace(form.Get("subject_token"))
	oneOfTypes := " must be one of " + strings.Join(tokenTypes, ", ")
	switch grant, requested := form.Get("grant_type"), form.Get("requested_token_type"); {
	case grant == "":
		return badRequest.saying("grant_type is missing")
	case grant != hubwire.ExchangeGrant:
		return badRequest.withCode("unsupported_grant_type").saying("grant_type must be " + hubwire.ExchangeGrant)
	case q.callersToken == "":
		return badRequest.saying("subject_token is missing")
	case !slices.Contains(tokenTypes, form.Get("subject_token_type")):
		return badRequest.saying("subject_token_type" + oneOfTypes)
	case requested != "" && !slices.Contains(tokenTypes, requested):
		return badRequest.saying("requested_token_type" + oneOfTypes)
	case form.Get("actor_token") != "":
		return badRequest.saying("the hub takes no actor_token")
	case badTTL != nil:
		return badRequest.saying(hubwire.MinTTLField + " must be a number of seconds")
	case len(form["audience"]) != 1:
		return badTarget.saying("audience must be given once, as the name of a target")
	}
	return nil
}
