package source

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hubwire"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/renewal"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// FromHub is a token for which the caller's own is traded at a hub.
const FromHub target.Kind = "hub"

func init() {
	kinds[FromHub] = func(b base) (Source, error) {
		b.Exchange.Kind = exchange.Generic
		exchanger, err := newExchanger(b)
		return hubExchanger{exchanger}, err
	}
	kinds[target.Relayed] = func(b base) (Source, error) { return Hub{b}, nil }
}

// A hubExchanger is diagnosed like any issuer's. Its exchange differs, since the hub has
// verified the token, TLS vouches for the hub, and the hub has more to say than RFC 8693.
type hubExchanger struct{ exchanger }

func (h hubExchanger) Fetch(ctx context.Context, secrets exchange.Credentials) (token exchange.Token, err error) {
	form := url.Values{
		"grant_type": {hubwire.ExchangeGrant}, "audience": {h.Exchange.Audience},
		"subject_token_type": {hubwire.JWTType},
	}
	need := renewal.NeedOf(ctx)
	if need.MinTTL > 0 { // The reply takes time, and is rounded down.
		form.Set(hubwire.MinTTLField, fmt.Sprint(int32(min(need.MinTTL.Seconds()+2, math.MaxInt32))))
	}
	if need.Refused.Reveal() != "" {
		form.Set(hubwire.ReplacesField, text.Digest(need.Refused.Reveal()))
	}
	var granted hubwire.Token
	sent := time.Now()
	own, err := h.askHub(ctx, secrets, form, &granted)
	if err != nil {
		return token, err
	}
	value := granted.AccessToken
	if !text.IsToken(value) || len(value) > maxFileSize || granted.ExpiresIn <= 0 || value == own.Value.Reveal() {
		return token, fault.New(fault.TokenInvalid, "the hub's reply holds no usable token",
			"check that issuer_url names a tokenbroker hub")
	}
	// The token keeps its true age, so that it is renewed when it would be without a hub.
	expiry := sent.Add(transport.Seconds(granted.ExpiresIn))
	return exchange.Token{
		Value: exchange.NewSecret(value), Claims: jwt.Summarize(value),
		IssuedAt: expiry.Add(-transport.Seconds(max(granted.Lifetime, granted.ExpiresIn))), ExpiresAt: expiry,
		RenewWithin: transport.Seconds(granted.RenewWithin),
	}, nil
}

// A Hub is a tokenbroker hub as one caller sees it. As a Source it is one of the hub's static
// targets, whose credential here is the caller's own token, which the hub's proxy replaces.
type Hub struct{ base }

// Hub does no I/O.
func (f *Factory) Hub(c target.Credential) Hub { return Hub{base{Credential: c, factory: f}} }

// Targets asks which targets the caller is granted.
func (h Hub) Targets(ctx context.Context) (granted hubwire.Targets, err error) {
	secrets, err := h.Secrets()
	if err == nil {
		_, err = h.askHub(ctx, secrets, nil, &granted)
	}
	return granted, err
}

// Fetch implements Source. It asks the hub first, so that a caller learns of a refusal before it starts its work.
func (h Hub) Fetch(ctx context.Context, secrets exchange.Credentials) (token exchange.Token, err error) {
	var granted hubwire.Targets
	own, err := h.askHub(ctx, secrets, nil, &granted)
	if err != nil {
		return token, err
	}
	i := slices.IndexFunc(granted.Targets, func(t hubwire.Target) bool { return t.Name == h.Exchange.Audience })
	if i < 0 {
		return token, fault.New(fault.AccessDenied, "the hub no longer grants it to this caller",
			"look at the hub's grants")
	}
	if failure := granted.Targets[i].Failure; failure != nil {
		return token, hubsFailure(failure).Without(own.Value.Reveal())
	}
	return own, nil
}

// askHub presents the caller's own token, and returns it. With a form it asks for a token, and else for the targets.
func (b base) askHub(
	ctx context.Context, secrets exchange.Credentials, form url.Values, answer any,
) (exchange.Token, error) {
	own, err := b.subjectToken(ctx, secrets.SubjectToken)
	if err != nil {
		return own, err
	}
	hub, presented := b.Exchange.IssuerURL, own.Value.Reveal()
	request := transport.Request{
		Server: "the hub at " + hub, CASetting: "issuer_ca_file", Form: form, MaxReply: 8 << 20,
	}
	if form == nil {
		request.URL, request.Bearer = hub+hubwire.TargetsPath, presented
	} else {
		// Attempts for a token back off by themselves. A command that asks for its targets does so only once.
		request.URL, request.CallerRetries = hub+hubwire.TokenPath, true
		form.Set("subject_token", presented)
	}
	reply, err := transport.Send(ctx, b.factory.Pool(b.Issuer), request)
	if err == nil && !reply.Decode(answer) {
		err = b.explainHubsRefusal(reply).Without(presented)
	}
	return own, err
}

func (b base) explainHubsRefusal(r *transport.Reply) *fault.Error {
	var refusal hubwire.Refusal
	_ = json.Unmarshal(r.Body, &refusal) // Whatever is not the hub's JSON leaves the fields empty.
	request := fmt.Sprintf(" (request %.40s)", refusal.RequestID)
	const look = "the hub's log has the reason under that request's ID; "
	switch {
	case refusal.Cause != nil:
		return hubsFailure(refusal.Cause)
	case refusal.RequestID == "":
		return r.Unexpected()
	case r.IsOutage():
		return r.Fail(fault.IssuerUnavailable, fmt.Sprintf("%.300s", refusal.Description),
			look+"tokenbroker keeps retrying")
	case refusal.Error == "invalid_target", r.Status == http.StatusForbidden:
		return r.Fail(fault.AccessDenied,
			"the hub does not grant "+cmp.Or(b.Exchange.Audience, "any target")+" to this caller"+request,
			look+"add a grant that matches the caller")
	}
	return r.Fail(fault.CredentialRejected, "the hub refused this caller's token"+request,
		look+"the token must be current, come from one of the hub's callers, and have the audience "+
			b.Exchange.IssuerURL)
}

// hubsFailure is why the hub itself has no credential. It keeps its kind, and so its exit code.
func hubsFailure(cause *fault.Error) *fault.Error {
	cause.Message = fmt.Sprintf("at the hub: %.2000s", cause.Message)
	cause.Hint = fmt.Sprintf("at the hub, %.2000s", cause.Hint)
	return cause
}
