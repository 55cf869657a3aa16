package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hubwire"
)

const (
	maxFormSize = 32 << 10

	exchangeGrant   = "urn:ietf:params:oauth:grant-type:token-exchange"
	accessTokenType = "urn:ietf:params:oauth:token-type:access_token"
	idTokenType     = "urn:ietf:params:oauth:token-type:id_token"
	jwtType         = "urn:ietf:params:oauth:token-type:jwt"
)

var tokenTypes = []string{accessTokenType, idTokenType, jwtType}

// serveToken is the token exchange of RFC 8693.
func (h *Hub) serveToken(w http.ResponseWriter, r *http.Request) {
	v := h.newVisit(w, r, routeToken)
	reply, refused := v.exchange()
	if refused != nil {
		v.refuse(refused)
		return
	}
	v.record("granted", granted, "")
	writeJSON(w, http.StatusOK, reply)
}

func (v *visit) exchange() (reply hubwire.Token, refused *refusal) {
	form, refused := readForm(v.w, v.r)
	if refused != nil {
		return reply, refused
	}
	ctx, cancel := context.WithTimeout(v.r.Context(), answerLimit)
	defer cancel()
	// A token that curl reads from a file brings its newline along.
	if refused := v.authorize(ctx, strings.TrimSpace(form.Get("subject_token")), form.Get("audience")); refused != nil {
		return reply, refused
	}
	v.keepConnection()
	target := v.targets.byName[v.target]
	if isStatic(target) {
		return reply, deny("the target is static, so its credential never leaves the hub")
	}
	token, err := v.targets.token(ctx, v.target)
	if err != nil {
		cause := fault.From(err)
		refused = unavailable(targetUnavailable, "the hub has no token: "+fault.WithOperationID(cause))
		refused.cause = cause
		return reply, refused
	}
	issued := cmp.Or(form.Get("requested_token_type"), accessTokenType)
	if issued == idTokenType && target.Credential.Exchange.Token != exchange.IDToken || issued == jwtType && token.Claims.Algorithm == "" {
		return reply, malformed("invalid_request", "the target's token is not of the requested_token_type")
	}
	v.jti = token.Claims.ID
	return hubwire.Token{
		AccessToken: token.Value.Reveal(), IssuedTokenType: issued, TokenType: "Bearer", ExpiresIn: int64(token.Remaining() / time.Second),
	}, nil
}

// readForm checks all of a request that needs no knowledge of the caller. It
// reads only the body, because a token in a URL ends up in logs.
func readForm(w http.ResponseWriter, r *http.Request) (url.Values, *refusal) {
	invalid := func(message string) (url.Values, *refusal) { return nil, malformed("invalid_request", message) }
	const formType = "application/x-www-form-urlencoded"
	if mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); mediaType != formType {
		return invalid("the Content-Type must be " + formType)
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxFormSize))
	if _, isTooLarge := errors.AsType[*http.MaxBytesError](err); isTooLarge {
		return invalid(fmt.Sprintf("the form is larger than the limit of %d KiB", maxFormSize>>10))
	} else if err != nil {
		return invalid("the form did not arrive whole and in time")
	}
	// A parsed field takes far more memory than the two bytes that can spell it.
	const maxFields = 32
	encoded := string(body)
	if strings.Count(encoded, "&") >= maxFields {
		return invalid(fmt.Sprintf("the form has more than %d fields", maxFields))
	}
	form, err := url.ParseQuery(encoded)
	if err != nil {
		return invalid("the form is not URL-encoded")
	}
	for _, name := range []string{"grant_type", "subject_token", "subject_token_type", "requested_token_type", "actor_token"} {
		if len(form[name]) > 1 {
			return invalid(name + " is given more than once")
		}
	}
	switch requested := form.Get("requested_token_type"); {
	case form.Get("grant_type") != exchangeGrant:
		return nil, malformed("unsupported_grant_type", "grant_type must be "+exchangeGrant)
	case form.Get("subject_token") == "":
		return invalid("subject_token is missing")
	case !slices.Contains(tokenTypes, form.Get("subject_token_type")):
		return invalid("subject_token_type must be one of " + strings.Join(tokenTypes, ", "))
	case requested != "" && !slices.Contains(tokenTypes, requested):
		return invalid("requested_token_type must be one of " + strings.Join(tokenTypes, ", "))
	case form.Get("actor_token") != "":
		return invalid("the hub takes no actor_token")
	case len(form["audience"]) != 1:
		return nil, malformed("invalid_target", "audience must be given once, as the name of a target")
	}
	return form, nil
}
