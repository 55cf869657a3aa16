package source

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

const (
	// longestLease is the most that we ask for, since nothing revokes the token of a broker that was killed.
	longestLease = time.Hour
	// A token that cannot be shortened is refused if it lasts longer than this, as it does when the role sets no limit.
	longestFixedLease = 24 * time.Hour
)

// A vaultLogin trades the JWT of another Source for a Vault token. Tools read VAULT_TOKEN once, so
// it renews each token for as long as Vault allows. Fetch and Close must be called one at a time.
type vaultLogin struct {
	Source
	api *vaultAPI
	// leases has every token that may still be valid, since a tool may hold it. The last is the current one.
	leases []*vaultLease
	// account is the one to which the secrets with this digest last led.
	account string
	digest  [sha256.Size]byte
	// spare is a JWT that Vault has not judged yet. It saves the issuer an exchange for each retry while Vault is down.
	spare       exchange.Token
	spareDigest [sha256.Size]byte
}

func newVaultLogin(t target.Spec, jwts Source) *vaultLogin {
	return &vaultLogin{Source: jwts, api: &vaultAPI{Service: t.Service, connections: transport.NewPool(t.Route(), nil)}}
}

func (v *vaultLogin) IsIssued() bool { return true }

func (v *vaultLogin) Resume(token exchange.Token, secrets exchange.Credentials) {
	v.leases, v.digest = []*vaultLease{{Token: token}}, Digest(secrets, nil)
}

// Fetch renews the tokens, and logs in if the current one needs a successor.
func (v *vaultLogin) Fetch(ctx context.Context, secrets exchange.Credentials) (exchange.Token, error) {
	// Vault may have granted a renewal whose reply was lost, so a token is kept past the end that is known of it.
	v.leases = slices.DeleteFunc(v.leases, func(l *vaultLease) bool { return l.Remaining() < -max(l.Lifetime(), time.Minute) })
	if err := v.followSecrets(ctx, secrets); err != nil {
		return exchange.Token{}, err
	}
	current := &vaultLease{}
	var err error
	for _, current = range v.leases {
		err = v.renew(ctx, current)
	}
	// While a renewal may still work, a login would only make one more token to look after.
	if !current.isRenewable() || err != nil && current.Remaining() < current.Lifetime()/4 {
		current, err = v.logIn(ctx, secrets)
	}
	if err != nil {
		return exchange.Token{}, err
	}
	token := current.Token
	for _, earlier := range v.leases {
		if due := max(earlier.Remaining()/2, time.Second); earlier != current && earlier.isRenewable() {
			token.RenewWithin = min(due, cmp.Or(token.RenewWithin, due))
		}
	}
	return token, nil
}

// followSecrets lets the tokens run out if the secrets have become another account's.
// Most changes are only rotations, as of a pod's own token.
func (v *vaultLogin) followSecrets(ctx context.Context, secrets exchange.Credentials) error {
	if Digest(secrets, nil) == v.digest || !slices.ContainsFunc(v.leases, (*vaultLease).isRenewable) {
		return nil
	}
	jwt, err := v.jwt(ctx, secrets)
	if fault.IsOutage(err) {
		return nil // The next renewal asks again.
	} else if err != nil {
		return err
	}
	v.digest = Digest(secrets, nil)
	for _, lease := range v.leases {
		lease.isFinal = lease.isFinal || accountOf(jwt) != v.account
	}
	return nil
}

func accountOf(token exchange.Token) string {
	claims := jwt.Summarize(token.Value.Reveal())
	return claims.Issuer + " " + claims.Subject
}

// renew fails only in an outage. A refusal, or less time than was asked for, makes this lease the token's last.
func (v *vaultLogin) renew(ctx context.Context, lease *vaultLease) error {
	if !lease.isRenewable() {
		return nil
	}
	length := min(lease.Lifetime().Round(time.Second), longestLease)
	renewed, err := v.api.renew(ctx, lease.Value, length)
	if fault.IsOutage(err) {
		return err
	}
	if lease.isFinal = err != nil || renewed.isFinal || renewed.Lifetime() < length; err == nil {
		lease.IssuedAt, lease.ExpiresAt = renewed.IssuedAt, renewed.ExpiresAt
	}
	return nil
}

func (v *vaultLogin) jwt(ctx context.Context, secrets exchange.Credentials) (exchange.Token, error) {
	digest := Digest(secrets, nil)
	if digest == v.spareDigest && v.spare.Value.Reveal() != "" && v.spare.Remaining() > v.spare.Lifetime()/2 {
		return v.spare, nil
	}
	jwt, err := v.Source.Fetch(ctx, secrets)
	if err == nil {
		v.spare, v.spareDigest = jwt, digest
	}
	return jwt, err
}

func (v *vaultLogin) logIn(ctx context.Context, secrets exchange.Credentials) (*vaultLease, error) {
	jwt, err := v.jwt(ctx, secrets)
	if err != nil {
		return nil, err
	}
	lease, err := v.api.logIn(ctx, jwt.Value)
	if !fault.IsOutage(err) {
		v.spare = exchange.Token{}
	}
	if err != nil {
		return nil, err
	}
	lease.Claims, lease.ClockSkew = jwt.Claims, jwt.ClockSkew
	v.leases, v.account, v.digest = append(v.leases, lease), accountOf(jwt), Digest(secrets, nil)
	if lease.Lifetime() > longestLease {
		err = v.renew(ctx, lease)
	}
	if lease.isFinal && lease.Lifetime() > longestFixedLease {
		err = fault.New(fault.AccessDenied, "Vault's token would last "+lease.Lifetime().String()+", and Vault does not shorten it",
			"set the role's token_ttl to an hour or less, or "+vaultSelfHint)
	}
	return lease, err
}

// Close revokes every token that may still be valid, all at once.
func (v *vaultLogin) Close(ctx context.Context) error {
	defer v.api.connections.CloseIdleConnections()
	var revoking errgroup.Group
	for _, lease := range v.leases {
		revoking.Go(func() error { return v.api.revoke(ctx, lease) })
	}
	v.leases = nil
	awaited, ended := context.WithCancel(ctx)
	go func() {
		v.api.logins.Wait()
		ended()
	}()
	<-awaited.Done()
	if err := cmp.Or(revoking.Wait(), ctx.Err()); err != nil {
		return fmt.Errorf("cannot revoke a Vault token, which stays valid until its lease ends: %w", err)
	}
	return nil
}

// Diagnose takes a token of its own through a whole life. The broker's token
// would hide a role that is gone, and tools may be using it.
func (v *vaultLogin) Diagnose(ctx context.Context, d *Diagnosis) {
	d.Renew = func(ctx context.Context) (exchange.Token, error) {
		secrets, err := v.Secrets()
		if err != nil {
			return exchange.Token{}, err
		}
		return v.Source.Fetch(ctx, secrets)
	}
	v.Source.Diagnose(ctx, d)
	d.AskService = func(ctx context.Context) { v.checkLogin(ctx, d) }
}

func (v *vaultLogin) checkLogin(ctx context.Context, d *Diagnosis) {
	defer v.api.connections.CloseIdleConnections()
	lease, err := v.api.logIn(ctx, d.Token.Value)
	if err != nil {
		d.Fail("vault-login", err)
		return
	}
	lifetime := lease.Lifetime()
	d.secrets = append(d.secrets, lease.Value.Reveal())
	d.Pass("vault-login", fmt.Sprintf("role %s gives a token for %s; policies: %.1000s",
		v.api.VaultRole, lifetime, text.Brief(lease.policies)))
	warn := func(message, hint string) { d.Add("vault-token", client.Warn, message, hint) }
	if lease.uses > 0 {
		warn(fmt.Sprintf("it is good for only %d requests, which all tools share", lease.uses), "set the role's token_num_uses to 0")
	}
	renewed, renewErr := v.api.renew(ctx, lease.Value, 2*lifetime)
	switch revokeErr := v.api.revoke(context.WithoutCancel(ctx), lease); {
	case renewErr != nil:
		warn(renewErr.Error()+", so a tool loses it after "+lifetime.String(), fault.From(renewErr).Hint)
	case revokeErr != nil:
		warn(revokeErr.Error()+", so it outlives the broker", fault.From(revokeErr).Hint)
	case renewed.isFinal && renewed.Lifetime() <= lifetime && !d.Target.HasProxy():
		warn("a renewal adds no time, so a tool loses the token after "+lifetime.String()+" at most",
			"raise the role's token_max_ttl above its token_ttl, or remove `proxy_addr: none`")
	default:
		d.Pass("vault-token", "Vault renews and revokes it")
	}
}
