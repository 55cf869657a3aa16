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
	kinds[FromHub] = func(f *Factory, t target.Spec) (Source, error) { return f.Hub(t.Credential), nil }
	kinds[target.Relayed] = func(f *Factory, t target.Spec) (Source, error) { return relay{f.Hub(t.Credential)}, nil }
}

// A Hub is a tokenbroker hub as one caller sees it. As a Source it yields one target's token.
type Hub struct {
	issued
	url, target string
	subject     subject
}

// Hub does no I/O.
func (f *Factory) Hub(c target.Credential) Hub {
	address := c.Exchange.IssuerURL
	return Hub{url: address, target: c.Exchange.Audience, subject: subject{c.Secret, address, f.Pool(c.Issuer)}}
}

// Secrets implements Source.
func (h Hub) Secrets() (exchange.Credentials, error) {
	secret, err := h.subject.read()
	return exchange.Credentials{SubjectToken: secret}, err
}

// Fetch implements Source. The hub has verified the token, and TLS vouches for the hub.
func (h Hub) Fetch(ctx context.Context, secrets exchange.Credentials) (exchange.Token, error) {
	own, err := h.subject.token(ctx, secrets.SubjectToken)
	if err != nil {
		return exchange.Token{}, err
	}
	form := url.Values{
		"grant_type": {hubwire.ExchangeGrant}, "audience": {h.target},
		"subject_token": {own.Value.Reveal()}, "subject_token_type": {hubwire.JWTType},
	}
	need := renewal.NeedOf(ctx)
	if need.MinTTL > 0 { // The reply takes time, and is rounded down.
		form.Set(hubwire.MinTTLField, fmt.Sprint(int32(min(need.MinTTL.Seconds()+2, math.MaxInt32))))
	}
	if need.Refused.Reveal() != "" {
		form.Set(hubwire.ReplacesField, hubwire.Digest(need.Refused))
	}
	sent := time.Now()
	granted, err := askHub[hubwire.Token](ctx, h, hubwire.TokenPath, own.Value, form)
	value := granted.AccessToken
	if err != nil {
		return exchange.Token{}, err
	}
	if !text.IsToken(value) || len(value) > maxFileSize || granted.ExpiresIn <= 0 || value == own.Value.Reveal() {
		return exchange.Token{}, fault.New(fault.TokenInvalid, "the hub's reply holds no usable token",
			"check that issuer_url names a tokenbroker hub")
	}
	// The token keeps its true age, so that it is renewed when it would be without a hub.
	expiry := sent.Add(seconds(granted.ExpiresIn))
	return exchange.Token{
		Value: exchange.NewSecret(value), Claims: jwt.Summarize(value), RenewWithin: seconds(granted.RenewWithin),
		IssuedAt: expiry.Add(-seconds(max(granted.Lifetime, granted.ExpiresIn))), ExpiresAt: expiry,
	}, nil
}

func seconds(n int64) time.Duration {
	return time.Duration(min(max(n, 0), math.MaxInt32)) * time.Second
}

// Diagnose implements Source.
func (h Hub) Diagnose(ctx context.Context, d *Diagnosis) {
	d.checkExchange(ctx, d.checkSecret(h), h.discover)
}

func (h Hub) discover(ctx context.Context) (exchange.IssuerInfo, error) {
	r, err := transport.Send(ctx, h.subject.web, h.newRequest("/.well-known/oauth-authorization-server"))
	if err != nil {
		return exchange.IssuerInfo{}, err
	}
	info := exchange.IssuerInfo{Answered: true, URL: h.url, ClockSkew: r.ClockSkew()}
	var metadata struct{ Issuer string }
	if !r.Decode(&metadata) || metadata.Issuer == "" {
		return info, r.Unexpected()
	} else if metadata.Issuer != h.url {
		return info, fault.Usage(fmt.Sprintf("the hub at %s calls itself %.200q", h.url, metadata.Issuer),
			"set issuer_url to that; to dial another address, set issuer_address")
	}
	return info, nil
}

func (h Hub) newRequest(path string) transport.Request {
	return transport.Request{
		Server: "the hub at " + h.url, CASetting: "issuer_ca_file", URL: h.url + path, MaxReply: 8 << 20,
	}
}

// Targets asks which targets the caller is granted.
func (h Hub) Targets(ctx context.Context) (hubwire.Targets, error) {
	secrets, err := h.Secrets()
	if err != nil {
		return hubwire.Targets{}, err
	}
	_, granted, err := h.targets(ctx, secrets)
	return granted, err
}

func (h Hub) targets(
	ctx context.Context, secrets exchange.Credentials,
) (own exchange.Token, granted hubwire.Targets, err error) {
	if own, err = h.subject.token(ctx, secrets.SubjectToken); err == nil {
		granted, err = askHub[hubwire.Targets](ctx, h, hubwire.TargetsPath, own.Value, nil)
	}
	return own, granted, err
}

func askHub[T hubwire.Token | hubwire.Targets](
	ctx context.Context, h Hub, path string, own exchange.Secret, form url.Values,
) (answer T, err error) {
	request := h.newRequest(path)
	// Attempts for a token back off by themselves. A command that asks for its targets does so only once.
	if request.Form, request.CallerRetries = form, form != nil; form == nil {
		request.Bearer = own.Reveal()
	}
	r, err := transport.Send(ctx, h.subject.web, request)
	if err != nil || r.Decode(&answer) {
		return answer, err
	}
	return answer, h.refusal(r).Without(own.Reveal())
}

func (h Hub) refusal(r *transport.Reply) *fault.Error {
	var refusal hubwire.Refusal
	_ = json.Unmarshal(r.Body, &refusal)
	request := fmt.Sprintf(" (request %.40s)", refusal.RequestID)
	const look = "the hub's log has the reason under that request's ID; "
	switch {
	case refusal.Cause != nil:
		return hubsFailure(*refusal.Cause)
	case refusal.RequestID == "":
		return r.Unexpected()
	case r.IsOutage():
		return r.Fail(fault.IssuerUnavailable, fmt.Sprintf("%.300s", refusal.Description),
			look+"tokenbroker keeps retrying")
	case refusal.Error == "invalid_target", r.Status == http.StatusForbidden:
		return fault.New(fault.AccessDenied,
			"the hub does not grant "+cmp.Or(h.target, "any target")+" to this caller"+request,
			look+"add a grant that matches the caller")
	}
	return fault.New(fault.CredentialRejected, "the hub refused this caller's token"+request,
		look+"the token must be current, come from one of the hub's callers, and have the audience "+h.url)
}

// hubsFailure is why the hub itself has no credential. It keeps its kind, and so its exit code.
func hubsFailure(cause fault.Error) *fault.Error {
	cause.Message = fmt.Sprintf("at the hub: %.2000s", cause.Message)
	cause.Hint = fmt.Sprintf("at the hub, %.2000s", cause.Hint)
	return &cause
}

// A relay is a static target of a hub. Its credential here is the caller's own
// token, which the hub's proxy replaces.
type relay struct{ Hub }

// IsIssued keeps the caller's own token out of the cache on disk.
func (relay) IsIssued() bool { return false }

func (r relay) Diagnose(ctx context.Context, d *Diagnosis) {
	if d.checkSecret(r) {
		d.checkToken(ctx)
	}
}

// Fetch asks the hub first, so that a caller learns of a refusal before it starts its work.
func (r relay) Fetch(ctx context.Context, secrets exchange.Credentials) (exchange.Token, error) {
	own, granted, err := r.targets(ctx, secrets)
	if err != nil {
		return exchange.Token{}, err
	}
	switch i := slices.IndexFunc(granted.Targets, func(t hubwire.Target) bool { return t.Name == r.target }); {
	case i < 0:
		return exchange.Token{}, fault.New(fault.AccessDenied, "the hub no longer grants it to this caller",
			"look at the hub's grants")
	case granted.Targets[i].Failure != nil:
		return exchange.Token{}, hubsFailure(*granted.Targets[i].Failure).Without(own.Value.Reveal())
	}
	return own, nil
}
