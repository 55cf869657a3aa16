package source

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

const (
	maxVaultReply = 1 << 20
	// maxVaultLease keeps the sums of times from overflowing. It is ten years, in seconds.
	maxVaultLease = 10 * 365 * 24 * 3600
)

// A VaultAPI makes the three calls to Vault that a token's life takes. Errors are *exchange.Error.
type VaultAPI struct {
	url, mount, role string
	connections      *transport.Pool
}

// A VaultLease is a token, and what Vault says of it.
type VaultLease struct {
	Token    exchange.Token
	Policies []string
	// Capped means that the token now lasts until its maximum lifetime.
	Capped bool
	// Uses is how many requests the token is good for, or zero for any number.
	Uses int
}

// NewVaultAPI does no I/O.
func NewVaultAPI(target config.Target) *VaultAPI {
	return &VaultAPI{target.URL, "auth/" + cmp.Or(target.VaultMount, "jwt"), target.VaultRole, transport.NewPool(target.Route, nil)}
}

// Close drops the idle connections.
func (v *VaultAPI) Close() { v.connections.CloseIdleConnections() }

// LogIn trades a JWT for a new token.
func (v *VaultAPI) LogIn(ctx context.Context, jwt exchange.Secret) (VaultLease, error) {
	// A login that is cut off leaves a token that nobody can revoke, so it gets a moment to finish.
	lingering, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(budget.Linger, cancel) })()
	body, _ := json.Marshal(map[string]string{"role": v.role, "jwt": jwt.Reveal()})
	reply, err := v.post(lingering, v.mount+"/login", "", body, jwt)
	switch said := reply.words; {
	case err != nil:
		return VaultLease{}, err
	case reply.status == http.StatusOK:
		return v.lease(reply)
	case reply.status == http.StatusForbidden, reply.status == http.StatusNotFound:
		return VaultLease{}, vaultRefusal(fmt.Sprintf("Vault has no JWT login at %s, or denies it: %s", v.mount, said),
			"compare vault_mount with `vault auth list`, and check that url is Vault's own address")
	case strings.Contains(said, "could not be found"):
		return VaultLease{}, vaultRefusal(fmt.Sprintf("Vault has no role %q at %s", v.role, v.mount),
			fmt.Sprintf("create it, or set vault_role to one from `vault list %s/role`", v.mount))
	default:
		return VaultLease{}, vaultRefusal(fmt.Sprintf("Vault refused the login with role %q: %s", v.role, said),
			fmt.Sprintf("compare the token's issuer, audience and claims with `vault read %[1]s/config` and `vault read %[1]s/role/%s`", v.mount, v.role))
	}
}

// Renew asks for another lease. A length of zero means the role's own.
func (v *VaultAPI) Renew(ctx context.Context, token exchange.Secret, length time.Duration) (VaultLease, error) {
	reply, err := v.post(ctx, "auth/token/renew-self", token.Reveal(), fmt.Appendf(nil, `{"increment":%d}`, length/time.Second), token)
	if err != nil {
		return VaultLease{}, err
	} else if reply.status != http.StatusOK {
		return VaultLease{}, vaultRefusal("Vault does not renew the token: "+reply.words, vaultSelfHint)
	}
	return v.lease(reply)
}

// Revoke ends a token. One that has ended already is no failure.
func (v *VaultAPI) Revoke(ctx context.Context, token exchange.Secret) error {
	reply, err := v.post(ctx, "auth/token/revoke-self", token.Reveal(), nil, token)
	if err != nil || reply.status/100 == 2 || strings.Contains(reply.words, "invalid token") {
		return err
	}
	return vaultRefusal("Vault does not revoke the token: "+reply.words, vaultSelfHint)
}

const vaultSelfHint = "give the role service tokens with the default policy, or with update on auth/token/renew-self and auth/token/revoke-self"

func vaultRefusal(message, hint string) error {
	return &exchange.Error{Code: exchange.AccessDenied, Message: message, Hint: hint}
}

func (v *VaultAPI) outage(cause, hint string) error {
	return &exchange.Error{Code: exchange.IssuerUnavailable, Message: "cannot use Vault at " + v.url + ": " + cause, Hint: hint}
}

type vaultReply struct {
	sent   time.Time
	status int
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

// post returns a success or a refusal as a reply, and anything else as an outage.
func (v *VaultAPI) post(ctx context.Context, path, token string, body []byte, secret exchange.Secret) (vaultReply, error) {
	ctx, cancel := context.WithTimeout(ctx, budget.Exchange)
	defer cancel()
	reply := vaultReply{sent: time.Now()}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, v.url+"/v1/"+path, bytes.NewReader(body))
	if err != nil {
		return reply, v.outage("its address is malformed", "check url and vault_mount")
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("X-Vault-Request", "true")
	if token != "" {
		request.Header.Set("X-Vault-Token", token)
	}
	response, err := transport.Client(v.connections).Do(request)
	if err == nil {
		defer response.Body.Close()
		body, err = io.ReadAll(io.LimitReader(response.Body, maxVaultReply))
	}
	if errors.Is(err, context.Canceled) {
		err = context.DeadlineExceeded // LogIn turns its caller's deadline into a cancellation.
	}
	if err != nil {
		return reply, v.outage(transport.Explain(err, "ca_file"))
	}
	_ = json.Unmarshal(body, &reply) // Whatever is not Vault's JSON leaves the fields empty.
	reply.status, reply.words = response.StatusCode, fmt.Sprintf("HTTP %d", response.StatusCode)
	if len(reply.Errors) > 0 {
		reply.words = text.Quoted(strings.ReplaceAll(strings.Join(reply.Errors, "; "), `"`, ""), secret.Reveal())
	}
	switch status := reply.status; {
	case status/100 == 3:
		return reply, v.outage("it redirects, and a token is never sent on", "set url to Vault's own address, or to that of its active node")
	case status/100 == 5, status == http.StatusTooManyRequests, status == http.StatusPreconditionFailed:
		return reply, v.outage("it answers "+reply.words, "look at `vault status` and at Vault's log; tokenbroker keeps retrying")
	}
	return reply, nil
}

func (v *VaultAPI) lease(reply vaultReply) (VaultLease, error) {
	auth := reply.Auth
	if !text.IsToken(auth.Token) || auth.Seconds <= 0 {
		return VaultLease{}, &exchange.Error{
			Code: exchange.TokenInvalid, Message: "the reply from " + v.url + " holds no Vault token with a lifetime",
			Hint: "check that url is Vault's own address, and that the role needs no second factor",
		}
	}
	lifetime := time.Duration(min(auth.Seconds, maxVaultLease)) * time.Second
	return VaultLease{
		Token:    exchange.Token{Value: exchange.NewSecret(auth.Token), IssuedAt: reply.sent, ExpiresAt: reply.sent.Add(lifetime)},
		Policies: auth.Policies, Uses: auth.Uses,
		Capped: strings.Contains(strings.Join(reply.Warnings, " "), "max_ttl"),
	}, nil
}
