package sidecar

import (
	"encoding/json"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

func FuzzWriteToken(f *testing.F) {
	for _, seed := range []string{"eyJ.a-b_c", `a"b`, `a\b`, "<&>"} {
		f.Add(seed, uint16(900))
	}
	f.Fuzz(func(t *testing.T, value string, seconds uint16) {
		if !text.IsToken(value) {
			return
		}
		want, reply := client.Token{Token: value, ExpiresAt: time.UnixMilli(int64(seconds)).UTC(), ExpiresIn: int64(seconds)}, httptest.NewRecorder()
		writeToken(reply, want)
		var got client.Token
		if err := json.Unmarshal(reply.Body.Bytes(), &got); err != nil || got != want {
			t.Fatalf("%s reads as %+v, %v", reply.Body, got, err)
		}
	})
}
