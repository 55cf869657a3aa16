package providers

import (
	"context"
	"net/http"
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
	status, err := p.ask(ctx, "Kanidm", "/v1/self", "", &self)
	account := self.YouAre.Attrs
	if status == http.StatusUnauthorized {
		err = refusal("Kanidm refused the API token: it has been revoked, or its account is not valid",
			"look at `kanidm service-account validity show ACCOUNT`; "+
				"if the account is valid, put a new token, made with --readwrite, in static_token_file")
	} else if err == nil && len(account.Name) == 0 {
		err = unrecognisedReply("Kanidm", status)
	}
	return Identity{Username: strings.Join(account.Name, " "), Groups: account.MemberOf}, err
}
