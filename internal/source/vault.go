package source

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/text"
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
	vaultAPI
	// leases has every token that may still be valid, since a tool may hold it. The last is the current one.
	leases []*vaultLease
	// account is the one to which the secrets with this digest last led.
	account string
	digest  string
	// spare is a JWT of that account which Vault has not judged yet. While Vault is down,
	// it saves the issuer an exchange for each retry.
	spare exchange.Token
}

func (v *vaultLogin) Resume(token exchange.Token, secrets exchange.Credentials) {
	v.leases, v.digest, v.spare = []*vaultLease{{Token: token}}, Digest(secrets, nil), exchange.Token{}
}

// Fetch renews the tokens, and logs in if the current one needs a successor.
func (v *vaultLogin) Fetch(ctx context.Context, secrets exchange.Credentials) (token exchange.Token, err error) {
	// Vault may have granted a renewal whose reply was lost, so a token is kept past the end that is known of it.
	v.leases = slices.DeleteFunc(v.leases, func(l *vaultLease) bool {
		return l.Remaining() < -max(l.Lifetime(), time.Minute)
	})
	// New secrets may be another account's. If the issuer cannot say so now, the next renewal asks again.
	if Digest(secrets, nil) != v.digest && slices.ContainsFunc(v.leases, (*vaultLease).isRenewable) {
		if err := v.getSpare(ctx, secrets); err != nil && !fault.IsOutage(err) {
			return token, err
		}
	}
	current := &vaultLease{}
	for _, current = range v.leases {
		err = v.extend(ctx, current)
	}
	// While a renewal may still work, a login would only make one more token to look after.
	if !current.isRenewable() || err != nil && current.Remaining() < current.Lifetime()/4 {
		current, err = v.addLease(ctx, secrets)
	}
	if err != nil {
		return token, err
	}
	token = current.Token
	for _, earlier := range v.leases {
		if due := max(earlier.Remaining()/2, time.Second); earlier != current && earlier.isRenewable() {
			token.RenewWithin = min(due, cmp.Or(token.RenewWithin, due))
		}
	}
	return token, nil
}

// getSpare makes sure of a fresh JWT for these secrets. If they have become another account's,
// it lets the tokens run out. Most changes are only rotations, as of a pod's own token.
func (v *vaultLogin) getSpare(ctx context.Context, secrets exchange.Credentials) error {
	digest := Digest(secrets, nil)
	if digest == v.digest && v.spare.Value.Reveal() != "" && v.spare.Remaining() > v.spare.Lifetime()/2 {
		return nil
	}
	token, err := v.Source.Fetch(ctx, secrets)
	if err != nil {
		return err
	}
	claims := jwt.Summarize(token.Value.Reveal())
	account := claims.Issuer + " " + claims.Subject
	for _, lease := range v.leases {
		lease.isFinal = lease.isFinal || account != v.account
	}
	v.spare, v.account, v.digest = token, account, digest
	return nil
}

// extend fails only in an outage. A refusal, or less time than was asked for, makes this lease the token's last.
func (v *vaultLogin) extend(ctx context.Context, lease *vaultLease) error {
	if !lease.isRenewable() {
		return nil
	}
	length := min(lease.Lifetime().Round(time.Second), longestLease)
	renewed, err := v.renew(ctx, lease.Value, length)
	if fault.IsOutage(err) {
		return err
	}
	lease.isFinal = err != nil || renewed.isFinal || renewed.Lifetime() < length
	if err == nil {
		lease.IssuedAt, lease.ExpiresAt = renewed.IssuedAt, renewed.ExpiresAt
	}
	return nil
}

// addLease logs in, and shortens a long lease at once.
func (v *vaultLogin) addLease(ctx context.Context, secrets exchange.Credentials) (*vaultLease, error) {
	if err := v.getSpare(ctx, secrets); err != nil {
		return nil, err
	}
	presented := v.spare
	lease, err := v.logIn(ctx, presented.Value)
	if !fault.IsOutage(err) {
		v.spare = exchange.Token{}
	}
	if err != nil {
		return nil, err
	}
	lease.Claims, lease.ClockSkew = presented.Claims, presented.ClockSkew
	v.leases = append(v.leases, lease)
	if lease.Lifetime() > longestLease {
		err = v.extend(ctx, lease)
	}
	if lease.isFinal && lease.Lifetime() > longestFixedLease {
		err = fault.New(fault.AccessDenied,
			"Vault's token would last "+lease.Lifetime().String()+", and Vault does not shorten it",
			"set the role's token_ttl to an hour or less, or "+vaultSelfHint)
	}
	return lease, err
}

// Close revokes every token that may still be valid, all at once.
func (v *vaultLogin) Close(ctx context.Context) error {
	var revoking errgroup.Group
	for _, lease := range v.leases {
		revoking.Go(func() error { return v.revoke(ctx, lease) })
	}
	v.leases = nil
	awaited, ended := context.WithCancel(ctx)
	go func() {
		v.logins.Wait()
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
	lease, err := v.logIn(ctx, d.Token.Value)
	if err != nil {
		d.Fail("vault-login", err)
		return
	}
	lifetime := lease.Lifetime()
	d.secrets = append(d.secrets, lease.Value.Reveal())
	d.Pass("vault-login", fmt.Sprintf("role %s gives a token for %s; policies: %.1000s",
		v.VaultRole, lifetime, text.Brief(lease.Policies)))
	const name = "vault-token"
	if lease.Uses > 0 {
		d.Warn(name, fmt.Sprintf("it is good for only %d requests, which all tools share", lease.Uses),
			"set the role's token_num_uses to 0")
	}
	renewed, renewErr := v.renew(ctx, lease.Value, 2*lifetime)
	revokeErr := v.revoke(context.WithoutCancel(ctx), lease)
	switch {
	case renewErr != nil:
		d.Warn(name, renewErr.Error()+", so a tool loses it after "+lifetime.String(), fault.From(renewErr).Hint)
	case revokeErr != nil:
		d.Warn(name, revokeErr.Error()+", so it outlives the broker", fault.From(revokeErr).Hint)
	case renewed.isFinal && renewed.Lifetime() <= lifetime && !d.Target.HasProxy():
		d.Warn(name, "a renewal adds no time, so a tool loses the token after "+lifetime.String()+" at most",
			"raise the role's token_max_ttl above its token_ttl, or remove `proxy_addr: none`")
	default:
		d.Pass(name, "Vault renews and revokes it")
	}
}
