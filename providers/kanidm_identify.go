package providers

import (
	"context"
	"strings"
)

// IdentifyAtKanidm is Identify for a target that is Kanidm's own API, with an
// API token as its credential. Such a target needs no provider of its own.
func IdentifyAtKanidm(ctx context.Context, p Probe) (Identity, error) {
	var self struct {
		YouAre struct {
			Attrs struct{ Name, MemberOf []string }
		}
	}
	refused := refusal("Kanidm refused the API token: it has been revoked, or its account is not valid",
		"look at `kanidm service-account validity show ACCOUNT`; "+
			"if the account is valid, put a new token, made with --readwrite, in static_token_file")
	err := p.ask(ctx, "/v1/self", "", &self, refused)
	account := self.YouAre.Attrs
	return identified(Identity{strings.Join(account.Name, " "), account.MemberOf}, err)
}
