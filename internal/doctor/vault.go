package doctor

import (
	"context"
	"fmt"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/source"
)

// checkLogin takes a token of its own through a whole life. The broker's token
// would hide a role that is gone, and tools may be using it.
func (e *examination) checkLogin(ctx context.Context, jwt exchange.Token) {
	vault := source.NewVaultAPI(e.target)
	defer vault.Close()
	lease, err := vault.LogIn(ctx, jwt.Value)
	if err != nil {
		e.fail("vault-login", err)
		return
	}
	token, lifetime := lease.Token.Value, lease.Token.Lifetime()
	e.secrets = append(e.secrets, token.Reveal())
	e.pass("vault-login", fmt.Sprintf("role %s gives a token for %s; policies: %.1000s", e.target.VaultRole, lifetime, brief(lease.Policies)))

	const name = "vault-token"
	if lease.Uses > 0 {
		e.add(name, Warn, fmt.Sprintf("it is good for only %d requests, which all tools share", lease.Uses), "set the role's token_num_uses to 0")
	}
	renewed, renewErr := vault.Renew(ctx, token, 2*lifetime)
	revokeErr := vault.Revoke(context.WithoutCancel(ctx), token)
	switch {
	case renewErr != nil:
		e.add(name, Warn, renewErr.Error()+", so a tool loses it after "+lifetime.String(), fault.From(renewErr).Hint)
	case revokeErr != nil:
		e.add(name, Warn, revokeErr.Error()+", so it outlives the broker", fault.From(revokeErr).Hint)
	case renewed.Capped && renewed.Token.Lifetime() <= lifetime && e.target.ProxyAddr == "":
		e.add(name, Warn, "a renewal adds no time, so a tool loses the token after "+lifetime.String()+" at most",
			"raise the role's token_max_ttl above its token_ttl, or set proxy_addr")
	default:
		e.pass(name, "Vault renews and revokes it")
	}
}
