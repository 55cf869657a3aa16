package source

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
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

// maxVaultLease keeps the sums of times from overflowing. It is ten years, in seconds.
const maxVaultLease = 10 * 365 * 24 * 3600

const vaultSelfHint = "give the role service tokens with the default policy, " +
	"or with update on auth/token/renew-self and auth/token/revoke-self"

// A vaultAPI makes the three calls to Vault that a token's life takes.
type vaultAPI struct {
	target.Service
	connections *transport.Pool
	// logins counts those that are under way.
	logins sync.WaitGroup
}

// A vaultLease is a token, and what Vault says of it.
type vaultLease struct {
	exchange.Token
	policies []string
	// uses is how many requests the token is good for, or zero for any number.
	uses int
	// isFinal means that no renewal will add time.
	isFinal bool
}

func (l *vaultLease) isRenewable() bool {
	return l.Value.Reveal() != "" && !l.isFinal && l.Remaining() > 0
}

// logIn trades a JWT for a new token. If Vault is silent for a while, a second login starts beside the first.
// Neither is cut off, since that could leave a token that nobody can revoke. One that comes too late revokes its own.
func (v *vaultAPI) logIn(ctx context.Context, jwt exchange.Secret) (*vaultLease, error) {
	type outcome struct {
		lease *vaultLease
		err   error
	}
	outcomes, detached := make(chan outcome), context.WithoutCancel(ctx)
	ctx, stopWaiting := context.WithCancel(ctx)
	defer stopWaiting()
	try := func() {
		lease, err := v.logInOnce(detached, jwt)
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
			return nil, fault.New(fault.IssuerUnavailable, "cannot reach Vault at "+v.URL+": no answer in time", "look at `vault status`")
		}
	}
}

func (v *vaultAPI) logInOnce(ctx context.Context, jwt exchange.Secret) (*vaultLease, error) {
	mount, role := "auth/"+cmp.Or(v.VaultMount, "jwt"), v.VaultRole
	request := transport.Request{Once: true, JSON: map[string]string{"role": role, "jwt": jwt.Reveal()}}
	reply, err := v.post(ctx, mount+"/login", request, jwt)
	switch said := reply.words; {
	case err != nil:
		return nil, err
	case reply.Status == http.StatusOK:
		return reply.lease()
	case reply.Status == http.StatusForbidden, reply.Status == http.StatusNotFound:
		return nil, fault.New(fault.AccessDenied, fmt.Sprintf("Vault has no JWT login at %s, or denies it: %s", mount, said),
			"compare vault_mount with `vault auth list`, set vault_namespace if the login is inside a namespace, "+
				"and check that url is Vault's own address")
	case strings.Contains(said, "could not be found"):
		return nil, fault.New(fault.AccessDenied, fmt.Sprintf("Vault has no role %q at %s", role, mount),
			fmt.Sprintf("create it, or set vault_role to one from `vault list %s/role`", mount))
	default:
		return nil, fault.New(fault.AccessDenied, fmt.Sprintf("Vault refused the login with role %q: %s", role, said),
			fmt.Sprintf("compare the token's issuer, audience and claims with `vault read %[1]s/config` and `vault read %[1]s/role/%s`",
				mount, role))
	}
}

// renew asks for a lease of this length from now, which may be shorter than the one that the token has.
func (v *vaultAPI) renew(ctx context.Context, token exchange.Secret, length time.Duration) (*vaultLease, error) {
	request := transport.Request{
		CallerRetries: true, Header: http.Header{"X-Vault-Token": {token.Reveal()}},
		JSON: map[string]int64{"increment": int64(length / time.Second)},
	}
	switch reply, err := v.post(ctx, "auth/token/renew-self", request, token); {
	case err != nil:
		return nil, err
	case reply.isRefusal():
		return nil, fault.New(fault.AccessDenied, "Vault does not renew the token: "+reply.words, vaultSelfHint)
	case reply.Auth.Token == "": // A gateway has answered, and the token may be as good as ever.
		return nil, reply.Unexpected()
	default:
		return reply.lease()
	}
}

// revoke ends a token. One that has ended already is no failure.
func (v *vaultAPI) revoke(ctx context.Context, lease *vaultLease) error {
	request := transport.Request{Method: http.MethodPost, Header: http.Header{"X-Vault-Token": {lease.Value.Reveal()}}}
	reply, err := v.post(ctx, "auth/token/revoke-self", request, lease.Value)
	if err == nil && reply.Status/100 != 2 && !reply.isRefusal() {
		reply, err = v.post(ctx, "auth/token/revoke-self", request, lease.Value) // A gateway has answered.
	}
	if err != nil {
		return fault.New(fault.IssuerUnavailable, err.Error(), "once Vault is back, revoke it by its accessor, or let it run out")
	}
	// For a dead token OpenBao says only "permission denied". With the default policy that can mean nothing else.
	isDead := reply.Status == http.StatusForbidden && (lease.Remaining() <= 0 || slices.Contains(lease.policies, "default"))
	if reply.Status/100 == 2 || isDead || strings.Contains(reply.words, "invalid token") {
		return nil
	}
	return fault.New(fault.AccessDenied, "Vault does not revoke the token: "+reply.words, vaultSelfHint)
}

type vaultReply struct {
	*transport.Reply `json:"-"`
	// words are Errors in a form that is safe to show.
	words            string
	Errors, Warnings []string
	Auth             struct {
		Token    string `json:"client_token"`
		Seconds  int64  `json:"lease_duration"`
		Uses     int    `json:"num_uses"`
		Policies []string
	}
}

// isRefusal reports whether Vault itself has said no.
func (r vaultReply) isRefusal() bool {
	return len(r.Errors) > 0 && (r.Status == http.StatusBadRequest || r.Status == http.StatusForbidden)
}

// post returns a success or a refusal as a reply, and anything else as an outage.
func (v *vaultAPI) post(ctx context.Context, path string, request transport.Request, secret exchange.Secret) (reply vaultReply, err error) {
	header := http.Header{"X-Vault-Request": {"true"}}
	if maps.Copy(header, request.Header); v.VaultNamespace != "" {
		header.Set("X-Vault-Namespace", v.VaultNamespace)
	}
	request.Server, request.URL, request.Header = "Vault at "+v.URL, v.URL+"/v1/"+path, header
	if reply.Reply, err = transport.Send(ctx, v.connections, request); err != nil {
		return reply, fault.From(err).Without(secret.Reveal())
	}
	_ = json.Unmarshal(reply.Body, &reply) // Whatever is not Vault's JSON leaves the fields empty.
	if reply.words = fmt.Sprintf("HTTP %d", reply.Status); len(reply.Errors) > 0 {
		reply.words = text.Quoted(strings.ReplaceAll(strings.Join(reply.Errors, "; "), `"`, ""), secret.Reveal())
	}
	switch cannotUse := "cannot use " + request.Server + ": "; {
	case reply.Status/100 == 3:
		return reply, reply.Fail(fault.IssuerUnavailable, cannotUse+"it redirects, and a token is never sent on",
			"set url to Vault's own address, or to that of its active node")
	case reply.IsOutage(), reply.Status == http.StatusPreconditionFailed:
		return reply, reply.Fail(fault.IssuerUnavailable, cannotUse+"it answers "+reply.words,
			"look at `vault status` and at Vault's log; tokenbroker keeps retrying")
	}
	return reply, nil
}

func (r vaultReply) lease() (*vaultLease, error) {
	if !text.IsToken(r.Auth.Token) || r.Auth.Seconds <= 0 {
		return nil, fault.New(fault.TokenInvalid, "the reply from url holds no Vault token with a lifetime",
			"check that url is Vault's own address, and that the role needs no second factor")
	}
	lifetime := time.Duration(min(r.Auth.Seconds, maxVaultLease)) * time.Second
	return &vaultLease{
		Token:    exchange.Token{Value: exchange.NewSecret(r.Auth.Token), IssuedAt: r.Sent, ExpiresAt: r.Sent.Add(lifetime)},
		policies: r.Auth.Policies, uses: r.Auth.Uses,
		// The same warning about a period means nothing, since a periodic token renews for ever.
		isFinal: slices.ContainsFunc(r.Warnings, func(w string) bool { return strings.Contains(w, "max_ttl") && !strings.Contains(w, "period") }),
	}, nil
}
