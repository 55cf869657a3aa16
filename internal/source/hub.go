package source

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hubwire"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// A Hub is a tokenbroker hub as one caller sees it. As a Source it yields one target's token.
type Hub struct {
	url, target string
	subject     subject
}

// NewHub does no I/O.
func NewHub(target config.Target, web http.RoundTripper) Hub {
	address := target.Exchange.IssuerURL
	return Hub{address, target.Exchange.Audience, subject{target.Credential, address, web}}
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
	sent := time.Now()
	granted, err := askHub[hubwire.Token](ctx, h, hubwire.TokenPath, own.Value, url.Values{
		"grant_type": {"urn:ietf:params:oauth:grant-type:token-exchange"}, "audience": {h.target},
		"subject_token": {own.Value.Reveal()}, "subject_token_type": {"urn:ietf:params:oauth:token-type:jwt"},
	})
	if err != nil {
		return exchange.Token{}, err
	}
	if !text.IsToken(granted.AccessToken) || len(granted.AccessToken) > maxFileSize || granted.ExpiresIn <= 0 || granted.AccessToken == own.Value.Reveal() {
		return exchange.Token{}, &exchange.Error{Code: exchange.TokenInvalid, Message: "the hub's reply holds no usable token", Hint: "check that issuer_url names a tokenbroker hub"}
	}
	claims, _ := unverifiedClaims(granted.AccessToken)
	return exchange.Token{
		Value: exchange.NewSecret(granted.AccessToken), Claims: claims,
		IssuedAt: sent, ExpiresAt: sent.Add(time.Duration(min(granted.ExpiresIn, 1<<31)) * time.Second),
	}, nil
}

// Discover implements Remote.
func (h Hub) Discover(ctx context.Context) (exchange.IssuerInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, budget.Exchange)
	defer cancel()
	r, err := call(ctx, h.subject.web, h.url+"/.well-known/oauth-authorization-server", exchange.Secret{}, nil)
	if err != nil {
		return exchange.IssuerInfo{}, unreachable("the hub at "+h.url, err, exchange.Secret{})
	}
	info := exchange.IssuerInfo{Answered: true, URL: h.url}
	if date, err := http.ParseTime(r.header.Get("Date")); err == nil {
		info.ClockSkew = time.Until(date).Truncate(time.Second)
	}
	var metadata struct{ Issuer string }
	if json.Unmarshal(r.body, &metadata) != nil || metadata.Issuer == "" {
		return info, r.unexpected("the hub at " + h.url)
	} else if metadata.Issuer != h.url {
		return info, fault.Usage(fmt.Sprintf("the hub at %s calls itself %.200q", h.url, metadata.Issuer),
			"set issuer_url to that; to dial another address, set issuer_address")
	}
	return info, nil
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

func (h Hub) targets(ctx context.Context, secrets exchange.Credentials) (own exchange.Token, granted hubwire.Targets, err error) {
	if own, err = h.subject.token(ctx, secrets.SubjectToken); err == nil {
		granted, err = askHub[hubwire.Targets](ctx, h, hubwire.TargetsPath, own.Value, nil)
	}
	return own, granted, err
}

func askHub[T hubwire.Token | hubwire.Targets](ctx context.Context, h Hub, path string, own exchange.Secret, form url.Values) (answer T, err error) {
	r, err := call(ctx, h.subject.web, h.url+path, own, form)
	if err != nil {
		return answer, unreachable("the hub at "+h.url, err, own)
	}
	if r.status == http.StatusOK && json.Unmarshal(r.body, &answer) == nil {
		return answer, nil
	}
	return answer, withoutSecret(h.refusal(r), own)
}

func (h Hub) refusal(r reply) *exchange.Error {
	var refusal hubwire.Refusal
	_ = json.Unmarshal(r.body, &refusal)
	request := fmt.Sprintf(" (request %.40s)", refusal.RequestID)
	const look = "the hub's log has the reason under that request's ID; "
	switch {
	case refusal.Cause != nil:
		return hubsFailure(refusal.Cause)
	case refusal.RequestID == "":
		return r.unexpected("the hub at " + h.url)
	case r.isOutage():
		failure := r.unexpected("")
		failure.Message, failure.Hint = "the hub cannot check its callers just now"+request, look+"tokenbroker keeps retrying"
		return failure
	case refusal.Error == "invalid_target", r.status == http.StatusForbidden:
		return &exchange.Error{
			Code: exchange.AccessDenied, Message: "the hub does not grant " + cmp.Or(h.target, "any target") + " to this caller" + request,
			Hint: look + "add a grant that matches the caller",
		}
	}
	return &exchange.Error{
		Code: exchange.CredentialRejected, Message: "the hub refused this caller's token" + request,
		Hint: look + "the token must be current, come from one of the hub's callers, and have the audience " + h.url,
	}
}

// hubsFailure is why the hub itself has no credential. It keeps its kind, and so its exit code.
func hubsFailure(cause *client.Error) *exchange.Error {
	return &exchange.Error{Code: exchange.Code(cause.Code), Message: "at the hub: " + cause.Message, Hint: "at the hub, " + cause.Hint, OperationID: cause.OperationID}
}

func withoutSecret(failure *exchange.Error, secret exchange.Secret) error {
	for _, field := range []*string{&failure.Message, &failure.Hint, &failure.OperationID} {
		*field = fmt.Sprintf("%.2000s", text.Safe(*field, secret.Reveal()))
	}
	return failure
}

// A relay is a static target of a hub. Its credential here is the caller's own
// token, which the hub's proxy replaces. It is no Remote, because that token must
// not be cached on disk.
type relay struct{ hub Hub }

func (r relay) Secrets() (exchange.Credentials, error) { return r.hub.Secrets() }

// Fetch asks the hub first, so that a caller learns of a refusal before it starts its work.
func (r relay) Fetch(ctx context.Context, secrets exchange.Credentials) (exchange.Token, error) {
	own, granted, err := r.hub.targets(ctx, secrets)
	if err != nil {
		return exchange.Token{}, err
	}
	switch i := slices.IndexFunc(granted.Targets, func(t hubwire.Target) bool { return t.Name == r.hub.target }); {
	case i < 0:
		return exchange.Token{}, &exchange.Error{Code: exchange.AccessDenied, Message: "the hub no longer grants it to this caller", Hint: "look at the hub's grants"}
	case granted.Targets[i].Failure != nil:
		return exchange.Token{}, withoutSecret(hubsFailure(granted.Targets[i].Failure), own.Value)
	}
	return own, nil
}
