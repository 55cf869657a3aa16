package hub

import (
	"cmp"
	"net/http"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hub/signing"
	"github.com/tokenbroker/tokenbroker/internal/listen"
	"github.com/tokenbroker/tokenbroker/internal/target"
)

const keysPath = "/jwks.json"

func (h *Hub) sign(audience, subject string) (exchange.Token, error) {
	return signing.Sign(h.saved(), h.settings().URL, audience, subject)
}

// signedToken names the grant's account, or else the caller, who must not pass for an account.
func (q *request) signedToken(spec target.Spec) (exchange.Token, error) {
	isAccount := q.hub.snapshot().credentials[spec.Name+"/"+q.Subject] != nil
	if q.Account == "" && (q.Subject == "" || isAccount) {
		return exchange.Token{}, fault.New(fault.AccessDenied, "the caller's subject is empty, or is an account's name",
			"give its grant an account")
	}
	return q.hub.sign(spec.Credential.Exchange.Audience, cmp.Or(q.Account, q.Subject))
}

func (h *Hub) serveKeys(w http.ResponseWriter, _ *http.Request) {
	if keys, err := signing.PublicKeys(h.saved()); err != nil {
		http.Error(w, "the hub has no signing key", http.StatusServiceUnavailable)
	} else {
		listen.WriteJSON(w, http.StatusOK, keys)
	}
}
