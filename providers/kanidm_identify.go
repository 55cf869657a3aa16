package providers

import (
	"context"
	"net/http"
	"strings"
)

// IdentifyAtKanidm is Identify for a target that is Kanidm's own API, with an
// API token as its credential. Such a target needs no provider of its own.
func IdentifyAtKanidm(ctx context.Context, p Probe) (Identity, error) {
	self, status, err := ask[struct {
		YouAre struct {
			Attrs struct{ Name, MemberOf []string }
		}
	}](ctx, p, http.MethodGet, "/v1/self", "Bearer", "")
	switch {
	case err != nil:
		return Identity{}, err
	case status == http.StatusUnauthorized:
		return Identity{}, &Refusal{
			"Kanidm refused the API token: it has been revoked, or its account is not valid",
			"look at `kanidm service-account validity show ACCOUNT`; if the account is valid, put a new token, made with --readwrite, in static_token_file",
		}
	case self == nil || len(self.YouAre.Attrs.Name) == 0:
		return Identity{}, unrecognisedReply("Kanidm", status)
	}
	return Identity{Username: strings.Join(self.YouAre.Attrs.Name, " "), Groups: self.YouAre.Attrs.MemberOf}, nil
}
