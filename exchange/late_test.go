package exchange_test

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func TestTokenThatExpiresOnItsWayIsAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := testkit.GenericIssuer("", nil, func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(6 * time.Second)
			fmt.Fprint(w, `{"access_token":"opaque","expires_in":5}`)
		})
		_, err := trade(t, exchange.Config{Kind: exchange.Generic, IssuerURL: "https://sts.example.com/realm", Audience: "a", Transport: handlerTransport{slow}}, "subject")
		_ = wantFailure(t, err, exchange.IssuerUnavailable, "expired on its way")
		time.Sleep(time.Minute) // The second try ends too.
	})
}
