package source

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

const vaultSelfHint = "give the role service tokens with the default policy, " +
	"or with update on auth/token/renew-self and auth/token/revoke-self"

// A vaultAPI makes the three calls to Vault that a token's life takes.
type vaultAPI struct {
	target.Service
	web http.RoundTripper
	// logins counts those that are under way.
	logins sync.WaitGroup
}

// A vaultLease is a token, and what Vault says of it.
type vaultLease struct {
	exchange.Token
	vaultTerms
	// isFinal means that no renewal will add time.
	isFinal bool
}

// vaultTerms are what Vault allows a token.
type vaultTerms struct {
	Policies []string
	// Uses is how many requests the token is good for, or zero for any number.
	Uses int `json:"num_uses"`
}

func (l *vaultLease) isRenewable() bool {
	return l.Value.Reveal() != "" && !l.isFinal && l.Remaining() > 0
}

// logIn trades a JWT for a new token. If Vault is silent for a while, a second login starts beside the first.
// Neither is cut off, since that could leave a token that nobody can revoke. One that comes too late revokes its own.
func (v *vaultAPI) logIn(ctx context.Context, proof exchange.Secret) (*vaultLease, error) {
	type outcome struct {
		lease *vaultLease
		err   error
	}
	outcomes, detached := make(chan outcome), context.WithoutCancel(ctx)
	ctx, stopWaiting := context.WithCancel(ctx)
	defer stopWaiting()
	try := func() {
		lease, err := v.logInOnce(detached, proof)
		select {
		case outcomes <- outcome{lease, err}:
		case <-ctx.Done():
			if err == nil {
				_ = v.revoke(detached, lease) // Nobody has seen this token, so it can do no harm if that fails.
			}
		}
	}
	v.logins.Go(try)
	for silence := time.After(budget.Exchange / 3); ; {
		select {
		case first := <-outcomes:
			return first.lease, first.err
		case <-silence:
			v.logins.Go(try)
		case <-ctx.Done():
			return nil, fault.New(fault.IssuerUnavailable, "cannot reach Vault at "+v.URL+": no answer in time",
				"look at `vault status`")
		}
	}
}

func (v *vaultAPI) logInOnce(ctx context.Context, proof exchange.Secret) (*vaultLease, error) {
	mount, role := "auth/"+cmp.Or(v.VaultMount, "jwt"), v.VaultRole
	request := transport.Request{Once: true, JSON: map[string]string{"role": role, "jwt": proof.Reveal()}}
	reply, err := v.post(ctx, mount+"/login", request, proof)
	message := fmt.Sprintf("Vault refused the login with role %q: %s", role, reply.words)
	hint := fmt.Sprintf("compare the token's issuer, audience and claims with `vault read %[1]s/config` "+
		"and `vault read %[1]s/role/%s`", mount, role)
	switch {
	case err != nil:
		return nil, err
	case reply.Status == http.StatusOK:
		return reply.lease()
	case reply.Status == http.StatusForbidden, reply.Status == http.StatusNotFound:
		message = "Vault has no JWT login at " + mount + ", or denies it: " + reply.words
		hint = "compare vault_mount with `vault auth list`, set vault_namespace if the login is inside a namespace, " +
			"and check that url is Vault's own address"
	case strings.Contains(reply.words, "could not be found"):
		message = fmt.Sprintf("Vault has no role %q at %s", role, mount)
		hint = "create it, or set vault_role to one from `vault list " + mount + "/role`"
	}
	return nil, fault.New(fault.AccessDenied, message, hint)
}

// renew asks for a lease of this length from now, which may be shorter than the one that the token has.
func (v *vaultAPI) renew(ctx context.Context, token exchange.Secret, length time.Duration) (*vaultLease, error) {
	request := transport.Request{CallerRetries: true, JSON: map[string]int{"increment": int(length.Seconds())}}
	reply, err := v.post(ctx, "auth/token/renew-self", request, token)
	switch {
	case err != nil:
		return nil, err
	case reply.isRefusal:
		return nil, fault.New(fault.AccessDenied, "Vault does not renew the token: "+reply.words, vaultSelfHint)
	case reply.Auth.Token == "": // A gateway has answered, and the token may be as good as ever.
		return nil, reply.Unexpected()
	}
	return reply.lease()
}

// revoke ends a token. One that has ended already is no failure.
func (v *vaultAPI) revoke(ctx context.Context, lease *vaultLease) error {
	const path = "auth/token/revoke-self"
	request := transport.Request{Method: http.MethodPost}
	reply, err := v.post(ctx, path, request, lease.Value)
	if err == nil && reply.Status/100 != 2 && !reply.isRefusal {
		reply, err = v.post(ctx, path, request, lease.Value) // A gateway has answered.
	}
	if err != nil {
		return fault.New(fault.IssuerUnavailable, err.Error(),
			"once Vault is back, revoke it by its accessor, or let it run out")
	}
	// For a dead token OpenBao says only "permission denied". With the default policy that can mean nothing else.
	isDead := reply.Status == http.StatusForbidden &&
		(lease.Remaining() <= 0 || slices.Contains(lease.Policies, "default"))
	if reply.Status/100 == 2 || isDead || strings.Contains(reply.words, "invalid token") {
		return nil
	}
	return fault.New(fault.AccessDenied, "Vault does not revoke the token: "+reply.words, vaultSelfHint)
}

type vaultReply struct {
	*transport.Reply `json:"-"`
	Errors, Warnings []string
	Auth             struct {
		Token   string `json:"client_token"`
		Seconds int64  `json:"lease_duration"`
		vaultTerms
	}
	// words are Errors in a form that is safe to show.
	words string
	// isRefusal means that Vault itself has said no.
	isRefusal bool
}

// post returns a success or a refusal as a reply, and anything else as an outage.
// The secret is the JWT of a login, and otherwise the token that acts on itself.
func (v *vaultAPI) post(
	ctx context.Context, path string, request transport.Request, secret exchange.Secret,
) (reply vaultReply, err error) {
	header := http.Header{"X-Vault-Request": {"true"}}
	if !strings.HasSuffix(path, "/login") {
		header.Set("X-Vault-Token", secret.Reveal())
	}
	if v.VaultNamespace != "" {
		header.Set("X-Vault-Namespace", v.VaultNamespace)
	}
	request.Server, request.URL, request.Header = "Vault at "+v.URL, v.URL+"/v1/"+path, header
	reply.Reply, err = transport.Send(ctx, v.web, request)
	if err != nil {
		return reply, fault.From(err).Without(secret.Reveal())
	}
	_ = json.Unmarshal(reply.Body, &reply) // Whatever is not Vault's JSON leaves the fields empty.
	status := reply.Status
	reply.words = fmt.Sprint("HTTP ", status)
	if len(reply.Errors) > 0 {
		reply.words = text.Quoted(strings.ReplaceAll(strings.Join(reply.Errors, "; "), `"`, ""), secret.Reveal())
		reply.isRefusal = status == http.StatusBadRequest || status == http.StatusForbidden
	}
	switch {
	case status/100 == 3:
		err = reply.Unexpected()
	case reply.IsOutage(), status == http.StatusPreconditionFailed:
		err = reply.Fail(fault.IssuerUnavailable, "cannot use "+request.Server+": it answers "+reply.words,
			"look at `vault status` and at Vault's log; tokenbroker keeps retrying")
	}
	return reply, err
}

func (r vaultReply) lease() (*vaultLease, error) {
	if !text.IsToken(r.Auth.Token) || r.Auth.Seconds <= 0 {
		return nil, fault.New(fault.TokenInvalid, "the reply from url holds no Vault token with a lifetime",
			"check that url is Vault's own address, and that the role needs no second factor")
	}
	// The same warning about a period means nothing, since a periodic token renews for ever.
	isCapped := func(warning string) bool {
		return strings.Contains(warning, "max_ttl") && !strings.Contains(warning, "period")
	}
	token := exchange.Token{
		Value:    exchange.NewSecret(r.Auth.Token),
		IssuedAt: r.Sent, ExpiresAt: r.Sent.Add(transport.Seconds(r.Auth.Seconds)),
	}
	return &vaultLease{token, r.Auth.vaultTerms, slices.ContainsFunc(r.Warnings, isCapped)}, nil
}
