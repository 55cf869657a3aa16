package exchange_test

import (
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func TestOnlyListsAreSplitIntoWords(t *testing.T) {
	w := testkit.NewWorld(t)
	for claim, holds := range map[string]bool{"role": true, "scope": true, "name": false, "preferred_username": false, "email": false} {
		replyWithIDToken(w, w.Sign("kubernetes", payload(w.IssuerURL("kubernetes"), `"`+claim+`":"not admin"`)))
		config := configFor(t, w)
		config.RequireClaims = map[string][]string{claim: {"admin"}}
		if _, err := trade(t, config, w.APIToken); holds != (err == nil) {
			t.Errorf("%s: got %v", claim, err)
		}
	}
}

func TestKanidmsAccessTokenMustBeRenewedSoon(t *testing.T) {
	w := testkit.NewWorld(t)
	for kind, want := range map[exchange.TokenKind]time.Duration{exchange.AccessToken: 4 * time.Minute, exchange.IDToken: 0} {
		config := configFor(t, w)
		config.Token = kind
		if token, err := trade(t, config, w.APIToken); err != nil || token.RenewWithin != want {
			t.Errorf("%s token: %s, %v", kind, token.RenewWithin, err)
		}
	}
}
