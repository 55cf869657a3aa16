package jwt

import (
	"encoding/base64"
	"strings"
	"testing"
	"time"
	"unicode"
)

func jws(algorithm, payload string) string {
	encode := base64.RawURLEncoding.EncodeToString
	return encode([]byte(`{"alg":"`+algorithm+`"}`)) + "." + encode([]byte(payload)) + ".c2ln"
}

var examples = map[string]*APIToken{
	jws("HS256", `{"account_id":"a","label":"ci\n","expiry":60,"purpose":"readwrite"}`): {AccountID: "a", Label: "ci ", Expiry: time.Unix(60, 0).UTC(), ReadWrite: true},

	jws("ES256", `{"account_id":"a","expiry":null}`): {AccountID: "a"},
	jws("HS256", "sixteen bytes ID"):                 {Compact: true, ID: "73697874-6565-6e20-6279-746573204944"},
	jws("ES256", "sixteen bytes ID"):                 nil,
	jws("ES256", `{"sub":"an ID token"}`):            nil,
	jws("none", `{"account_id":"a"}`):                nil,
	"a.b.c":                                          nil,
}

func TestParse(t *testing.T) {
	for token, want := range examples {
		if got, ok := ParseAPIToken(token); ok != (want != nil) || ok && got != *want {
			t.Errorf("%s: got %+v, %v; want %+v", token, got, ok, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for token := range examples {
		f.Add(token)
	}
	f.Fuzz(func(t *testing.T, token string) {
		if info, ok := ParseAPIToken(token); !ok && info != (APIToken{}) || strings.ContainsFunc(info.Label+info.AccountID, unicode.IsControl) {
			t.Fatalf("got %+v, %v", info, ok)
		}
	})
}
