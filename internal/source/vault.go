package source

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/apitoken"
	"github.com/tokenbroker/tokenbroker/internal/config"
)

// A VaultLogin is a Source that trades the JWT of another Source for a Vault token.
// Tools read VAULT_TOKEN once, so it renews that same token for as long as Vault
// allows. Its methods must be called one at a time.
type VaultLogin struct {
	Source
	api *VaultAPI

	// current is the token to renew. It belongs to account, which the secrets with this digest last led to.
	current exchange.Token
	account string
	digest  [sha256.Size]byte
	// spare is a JWT that Vault has not judged yet. It saves the issuer an exchange for each retry while Vault is down.
	spare       exchange.Token
	spareDigest [sha256.Size]byte
	// replaced tokens stay valid until the end, since a tool may still hold one.
	replaced []exchange.Token
}

// NewVaultLogin does no I/O.
func NewVaultLogin(target config.Target, jwts Source) *VaultLogin {
	return &VaultLogin{Source: jwts, api: NewVaultAPI(target)}
}

// Resume takes over a token that another process got with the same secrets.
func (v *VaultLogin) Resume(token exchange.Token, secrets exchange.Credentials) {
	v.current, v.digest = token, Digest(secrets, nil)
}

// Fetch renews the current token, or else logs in.
func (v *VaultLogin) Fetch(ctx context.Context, secrets exchange.Credentials) (exchange.Token, error) {
	if isLive(v.current) {
		if err := v.followSecrets(ctx, secrets); err != nil {
			return exchange.Token{}, err
		}
	}
	if isLive(v.current) {
		switch renewed, err := v.renew(ctx); {
		case renewed:
			return v.current, nil
		// A login would leave the tools with a token that nobody renews, so it is the last resort.
		case isOutage(err) && v.current.Remaining() > v.current.Lifetime()/4:
			return exchange.Token{}, err
		}
	}
	return v.logIn(ctx, secrets)
}

// followSecrets retires the token if the secrets have become another account's.
// Most changes are only rotations, as of a pod's own token.
func (v *VaultLogin) followSecrets(ctx context.Context, secrets exchange.Credentials) error {
	if Digest(secrets, nil) == v.digest {
		return nil
	}
	jwt, err := v.jwt(ctx, secrets)
	if isOutage(err) {
		return nil // The next renewal asks again.
	} else if err != nil {
		return err
	}
	if v.digest = Digest(secrets, nil); apitoken.JWTAccount(jwt.Value.Reveal()) != v.account {
		v.retire()
	}
	return nil
}

// renew reports whether the token got a whole new lease. A shorter one means that
// it now lasts until the role's maximum, and needs a successor.
func (v *VaultLogin) renew(ctx context.Context) (bool, error) {
	lease, err := v.api.Renew(ctx, v.current.Value, 0)
	if err != nil {
		return false, err
	}
	whole := !lease.Capped && lease.Token.Lifetime() >= v.current.Lifetime().Round(time.Second)
	v.current.IssuedAt, v.current.ExpiresAt = lease.Token.IssuedAt, lease.Token.ExpiresAt
	return whole, nil
}

func (v *VaultLogin) jwt(ctx context.Context, secrets exchange.Credentials) (exchange.Token, error) {
	digest := Digest(secrets, nil)
	if digest == v.spareDigest && isLive(v.spare) && v.spare.Remaining() > v.spare.Lifetime()/2 {
		return v.spare, nil
	}
	jwt, err := v.Source.Fetch(ctx, secrets)
	if err == nil {
		v.spare, v.spareDigest = jwt, digest
	}
	return jwt, err
}

func (v *VaultLogin) logIn(ctx context.Context, secrets exchange.Credentials) (exchange.Token, error) {
	jwt, err := v.jwt(ctx, secrets)
	if err != nil {
		return exchange.Token{}, err
	}
	lease, err := v.api.LogIn(ctx, jwt.Value)
	if !isOutage(err) {
		v.spare = exchange.Token{}
	}
	if err != nil {
		return exchange.Token{}, err
	}
	v.retire()
	v.current, v.account, v.digest = lease.Token, apitoken.JWTAccount(jwt.Value.Reveal()), Digest(secrets, nil)
	v.current.Claims, v.current.ClockSkew = jwt.Claims, jwt.ClockSkew
	return v.current, nil
}

func (v *VaultLogin) retire() {
	// Vault may have granted a renewal whose reply was lost, so a token is kept past the end that is known of it.
	v.replaced = slices.DeleteFunc(append(v.replaced, v.current), func(token exchange.Token) bool {
		return token.Value.Reveal() == "" || token.Remaining() < -max(token.Lifetime(), time.Minute)
	})
	v.current = exchange.Token{}
}

// Close revokes every token that may still be valid, all at once.
func (v *VaultLogin) Close(ctx context.Context) error {
	defer v.api.Close()
	v.retire()
	failures := make([]error, len(v.replaced))
	var revoking sync.WaitGroup
	for i, token := range v.replaced {
		revoking.Go(func() { failures[i] = v.api.Revoke(ctx, token.Value) })
	}
	revoking.Wait()
	v.replaced = nil
	return cmp.Or(failures...)
}

func isLive(token exchange.Token) bool { return token.Value.Reveal() != "" && token.Remaining() > 0 }

func isOutage(err error) bool {
	failure, ok := errors.AsType[*exchange.Error](err)
	return ok && failure.Code == exchange.IssuerUnavailable
}
