package exchange_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// inMemory needs no network, so it works on synctest's clock.
type inMemory struct{ http.Handler }

func (m inMemory) RoundTrip(r *http.Request) (*http.Response, error) {
	reply := httptest.NewRecorder()
	m.ServeHTTP(reply, r)
	return reply.Result(), nil
}

func TestTokenThatExpiresOnItsWayIsAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := testkit.GenericIssuer("", nil, func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(6 * time.Second)
			fmt.Fprint(w, `{"access_token":"opaque","expires_in":5}`)
		})
		_, err := trade(t, exchange.Config{Kind: exchange.Generic, IssuerURL: "https://sts.example.com/realm", Audience: "a", Transport: inMemory{slow}}, "subject")
		_ = wantFailure(t, err, exchange.IssuerUnavailable, "expired on its way")
	})
}
