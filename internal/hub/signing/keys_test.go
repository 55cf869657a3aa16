package signing_test

import (
	"encoding/json"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hub/signing"
	"github.com/tokenbroker/tokenbroker/internal/hub/state"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

const day = 24 * time.Hour

// rotated leaves d as it is.
func rotated(d state.Document, host string) state.Document {
	d.SigningKeys, d.Authorities = slices.Clone(d.SigningKeys), slices.Clone(d.Authorities)
	if err := signing.Rotate(&d, &config.Hub{URL: "https://" + net.JoinHostPort(host, "443")}); err != nil {
		panic(err)
	}
	return d
}

func sign(keys state.Document) *jwt.JSONWebToken {
	token := testkit.Must(signing.Sign(keys, "https://hub.example.com", "u:7:abc", "tofu-forgejo"))
	return testkit.Must(jwt.ParseSigned(token.Value.Reveal(), []jose.SignatureAlgorithm{jose.ES256}))
}

func TestClaims(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		keys := rotated(state.Document{}, "hub")
		var claims, second jwt.Claims
		testkit.Check(t, sign(keys).Claims(testkit.Must(signing.PublicKeys(keys)), &claims))
		testkit.Check(t, sign(keys).Claims(testkit.Must(signing.PublicKeys(keys)), &second))
		if claims.Issuer != "https://hub.example.com" || claims.Subject != "tofu-forgejo" ||
			!slices.Equal(claims.Audience, jwt.Audience{"u:7:abc"}) || claims.ID == second.ID {
			t.Errorf("claims: %+v", claims)
		}
		issued := claims.IssuedAt.Time()
		early, life := time.Since(issued), claims.Expiry.Time().Sub(issued)
		if early != time.Minute || life != 15*time.Minute {
			t.Errorf("iat is %s early, and exp %s later", early, life)
		}
		published := string(testkit.Must(json.Marshal(testkit.Must(signing.PublicKeys(keys)))))
		if strings.Contains(published, `"d"`) {
			t.Error("the key set holds a private key")
		}
	})
}

func TestMissingOrDamagedKeys(t *testing.T) {
	if _, err := signing.PublicKeys(state.Document{}); !fault.IsOutage(err) {
		t.Errorf("no keys: %v", err)
	}
	for _, content := range []string{"junk",
		"-----BEGIN EC PRIVATE KEY-----\nanVuaw==\n-----END EC PRIVATE KEY-----\n"} {
		damaged := state.Document{SigningKeys: []state.Key{{Private: state.NewSecret(content)}}}
		_, err := signing.Sign(damaged, "a", "b", "c")
		if err == nil || !strings.Contains(err.Error(), "damaged") {
			t.Errorf("%q: %v", content, err)
		}
	}
}

func TestAKeyFromTheFutureDoesNotPutOffRotation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		keys := rotated(state.Document{}, "hub")
		time.Sleep(signing.KeyPeriod)
		keys = rotated(keys, "hub")
		keys.SigningKeys[1].Created = time.Now().Add(3650 * day)
		signers := map[string]bool{}
		for range 45 {
			cached := testkit.Must(signing.PublicKeys(keys))
			time.Sleep(day)
			keys = rotated(keys, "hub")
			testkit.Check(t, sign(keys).Claims(cached))
			signers[sign(keys).Headers[0].KeyID] = true
		}
		if len(signers) < 5 || len(signers) > 6 {
			t.Errorf("%d keys signed in 45 days", len(signers))
		}
	})
}

// A machine that has lost its time sees every key in the future.
func TestASlowClockAddsNoKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		keys := rotated(state.Document{}, "hub")
		cached := testkit.Must(signing.PublicKeys(keys))
		shift := func(by time.Duration) {
			for i := range keys.SigningKeys {
				keys.SigningKeys[i].Created = keys.SigningKeys[i].Created.Add(by)
			}
		}
		shift(365 * day)
		keys = rotated(keys, "hub")
		shift(-365 * day)
		testkit.Check(t, sign(rotated(keys, "hub")).Claims(cached))
	})
}

// One replica often misses the state for nine days, and once both miss it for two months. At every moment a token
// of either must verify with the keys that either published, now or up to half a day before.
func TestAYearOfRotations(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var saved state.Document
		var replicas [2]state.Document
		var cached []jose.JSONWebKeySet
		firstSeen, signers := map[string]time.Time{}, map[string]bool{}
		for step := range 2 * 365 {
			today := step / 2
			for i := range replicas {
				if isCutOff := today >= 200 && today < 260 || i == 1 && today%13 >= 4; !isCutOff {
					saved = rotated(saved, "hub")
					replicas[i] = saved
				}
			}
			published := []jose.JSONWebKeySet{
				testkit.Must(signing.PublicKeys(replicas[0])), testkit.Must(signing.PublicKeys(replicas[1])),
			}
			for i, keys := range replicas {
				token := sign(keys)
				signers[token.Headers[0].KeyID] = true
				for j, set := range slices.Concat(published, cached) {
					if err := token.Claims(set); err != nil {
						t.Fatalf("day %d: set %d refuses the token of replica %d: %v", today, j, i, err)
					}
				}
			}
			for _, key := range published[0].Keys {
				if _, ok := firstSeen[key.KeyID]; !ok {
					firstSeen[key.KeyID] = time.Now()
				}
				if age := time.Since(firstSeen[key.KeyID]); today < 200 && age > 30*day {
					t.Fatalf("day %d: a key is still published after %s", today, age)
				}
			}
			cached = published
			time.Sleep(day / 2)
		}
		if len(signers) < 29 {
			t.Errorf("only %d keys signed in a year", len(signers))
		}
	})
}
