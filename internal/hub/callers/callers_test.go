package callers_test

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/hub/callers"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

const audience = "https://hub.example.com"

// A world is a Verifier with a CI system and a cluster, all in this process.
type world struct {
	callers.Verifier
	t       *testing.T
	jobs    *devissuer.Jobs
	cluster *testkit.Cluster
	// tokenFile holds the hub's own token for the cluster.
	tokenFile string
	// intercept, if set, stands in front of both.
	intercept devissuer.Interceptor
}

func newWorld(t *testing.T, more ...callers.Config) *world {
	w := &world{t: t, jobs: devissuer.NewJobs("https://git.example.com"), cluster: testkit.NewCluster()}
	w.tokenFile = t.TempDir() + "/token"
	via := func(host string, server http.Handler) http.RoundTripper {
		return new(testkit.InProcess(func(reply http.ResponseWriter, r *http.Request) {
			switch {
			case r.URL.Scheme != "https" || r.URL.Host != host:
				t.Errorf("the hub called %s", r.URL)
			case w.intercept != nil:
				w.intercept(reply, r, server)
			default:
				server.ServeHTTP(reply, r)
			}
		}))
	}
	cluster := clusterConfig("cluster", w.cluster)
	cluster.Transport, cluster.Token = via("kube.example.com", w.cluster), target.Secret{File: w.tokenFile}
	testkit.Write(t, w.tokenFile, w.cluster.HubToken)
	ci := callers.Config{Name: "ci", URL: w.jobs.URL, Audience: audience, Transport: via("git.example.com", w.jobs)}
	w.Verifier = callers.New(append(more, cluster, ci), callers.Verifier{})
	return w
}

func clusterConfig(name string, cluster *testkit.Cluster) callers.Config {
	return callers.Config{
		Name: name, URL: "https://kube.example.com", Audience: audience,
		Transport: new(testkit.InProcess(cluster.ServeHTTP)), Token: target.Secret{Value: exchange.NewSecret(cluster.HubToken)},
	}
}

func inWorld(t *testing.T, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) { test(t, newWorld(t)) })
}

// verify takes the pods of namespace iac to have a grant.
func (w *world) verify(token string) (callers.Identity, error) {
	return w.Verify(w.t.Context(), token, func(id callers.Identity) bool { return id.Claims.One("namespace") == "iac" })
}

func (w *world) wantAccepted(token string) callers.Identity {
	w.t.Helper()
	identity, err := w.verify(token)
	testkit.Check(w.t, err)
	return identity
}

func (w *world) wantRefused(token, reason string) {
	w.t.Helper()
	if _, err := w.verify(token); !errors.Is(err, callers.ErrRefused) || !strings.Contains(err.Error(), reason) {
		w.t.Errorf("got %v, want a refusal with %q", err, reason)
	}
}

func (w *world) wantOutage(token, cause string) {
	w.t.Helper()
	_, err := w.verify(token)
	if err == nil || errors.Is(err, callers.ErrRefused) || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), token) {
		w.t.Errorf("got %v, want an outage with %q", err, cause)
	}
}

func (w *world) jobToken() string { return w.jobs.Token(devissuer.PushJob(), audience) }

func (w *world) podToken(pod string) string { return w.cluster.PodToken("iac", "root", pod, audience) }

func encode(s string) string { return base64.RawURLEncoding.EncodeToString([]byte(s)) }

func withPart(token string, i int, part string) string {
	parts := strings.Split(token, ".")
	parts[i] = part
	return strings.Join(parts, ".")
}

func TestJobTokens(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		good := w.jobToken()
		if id := w.wantAccepted(good); id.Caller != "ci" || id.Subject != devissuer.PushJob()["sub"] || id.Claims.One("repository_id") != "42" {
			t.Errorf("got %+v", id)
		}
		now := time.Now().Unix()
		payload := func(claims string, args ...any) string {
			return fmt.Sprintf(`{"iss":%q,`, w.jobs.URL) + fmt.Sprintf(claims, args...) + "}"
		}
		signed := func(claims string, args ...any) string { return w.jobs.Sign([]byte(payload(claims, args...))) }
		w.wantAccepted(signed(`"aud":["other",%q],"exp":%d.5,"nbf":%d`, audience, now-20, now+20))

		valid := payload(`"aud":%q,"exp":%d`, audience, now+60)
		hmac := testkit.Must(jose.NewSigner(jose.SigningKey{Algorithm: jose.HS256, Key: make([]byte, 32)}, nil))
		for token, reason := range map[string]string{
			"":                            "it is missing",
			"opaque":                      "not a JWT",
			good + "\n":                   "control characters",
			strings.Repeat("a", 16<<10+1): "limit of 16 KiB",
			w.jobs.Sign([]byte(`"text"`)): "malformed",

			encode(`{"alg":"none"}`) + "." + encode(valid) + ".":                       "public key",
			testkit.Must(testkit.Must(hmac.Sign([]byte(valid))).CompactSerialize()):    "public key",
			withPart(good, 1, encode(valid)):                                           "none of the issuer's keys",
			w.cluster.Sign(valid):                                                      "none of the issuer's keys",
			w.jobs.Sign([]byte(strings.Replace(valid, "git.", "stranger.", 1))):        "no caller has the issuer",
			w.jobs.Sign([]byte(strings.Replace(valid, "/actions", "/actions/../", 1))): "no caller has the issuer",

			signed(`"exp":%d`, now+60):                                      "its audience",
			signed(`"aud":%q,"exp":%d`, audience+"/", now+60):               "its audience",
			signed(`"aud":%q,"exp":%d`, "other "+audience, now+60):          "its audience",
			signed(`"aud":%q`, audience):                                    "no expiry",
			signed(`"aud":%q,"exp":"Inf"`, audience):                        "malformed",
			signed(`"aud":%q,"exp":1e300`, audience):                        "malformed",
			signed(`"aud":%q,"exp":%d`, audience, now-31):                   "expired",
			signed(`"aud":%q,"exp":%d,"nbf":%d`, audience, now+600, now+60): "not valid yet",
			signed(`"aud":%q,"exp":%d,"nbf":"tomorrow"`, audience, now+600): "malformed",
			signed(`"aud":%q,"EXP":%d`, audience, now+60):                   "no expiry",
			signed(`"aud":"other","aud":%q,"exp":%d`, audience, now+60):     "malformed",
		} {
			w.wantRefused(token, reason)
		}
	})
}

func TestKeyRotationIsFollowedUnderAFlood(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		old := w.jobToken()
		w.wantAccepted(old)
		forged := withPart(old, 0, encode(`{"alg":"RS256","kid":"made-up"}`))
		var flood sync.WaitGroup
		for range 50 {
			flood.Go(func() {
				for start := time.Now(); time.Since(start) < 10*time.Second; time.Sleep(100 * time.Millisecond) {
					w.wantRefused(forged, "none of the issuer's keys")
				}
			})
		}
		time.Sleep(3 * time.Second)
		start := time.Now()
		if w.wantAccepted(old); time.Since(start) > 0 {
			t.Errorf("a known key waited %s", time.Since(start))
		}
		w.jobs.RotateKey()
		w.wantAccepted(w.jobToken())
		w.wantRefused(old, "none of the issuer's keys")
		flood.Wait()
		if fetches := w.jobs.KeyFetches(); fetches > 7 {
			t.Errorf("%d fetches in 12 s", fetches)
		}
	})
}

func TestAWithdrawnKeyStopsWorking(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		old := w.jobToken()
		w.wantAccepted(old)
		w.jobs.RotateKey()
		time.Sleep(5 * time.Minute)
		w.wantRefused(old, "none of the issuer's keys")
	})
}

func TestKnownKeysOutlastAnOutageByAnHour(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		w.wantAccepted(w.jobToken())
		w.intercept = testkit.On("", testkit.Hang)
		time.Sleep(50 * time.Minute)
		w.wantAccepted(w.jobToken())
		time.Sleep(10 * time.Minute)
		w.wantOutage(w.jobToken(), "no answer in time")
		w.intercept = nil
		w.wantAccepted(w.jobToken())
	})
}

func TestABrokenIssuerIsAnOutage(t *testing.T) {
	const discovery, keys, issuer = "/openid-configuration", "/keys", "https://git.example.com/api/actions"
	inWorld(t, func(_ *testing.T, w *world) {
		for cause, intercept := range map[string]devissuer.Interceptor{
			"HTTP 302":              testkit.On(discovery, http.RedirectHandler("https://elsewhere.example.com", http.StatusFound).ServeHTTP),
			"calls itself":          testkit.On(discovery, testkit.Reply(200, `{"issuer":"https://other.example.com","jwks_uri":"`+issuer+`/.well-known/keys"}`)),
			"starts with https":     testkit.On(discovery, testkit.Reply(200, `{"issuer":"`+issuer+`","jwks_uri":"http://git.example.com/keys"}`)),
			"limit of 0.25 MiB":     testkit.On(keys, testkit.Reply(200, `{"keys":[]}`+strings.Repeat(" ", 256<<10))),
			"not the expected JSON": testkit.On(keys, testkit.Reply(200, `{}`)),
		} {
			w.intercept = intercept
			time.Sleep(time.Millisecond)
			w.wantOutage(w.jobToken(), cause)
		}
	})
}

func TestAKeyForEncryptionSignsNothing(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		w.intercept = func(reply http.ResponseWriter, r *http.Request, issuer http.Handler) {
			issuer.ServeHTTP(replacer{reply, `"use":"sig"`, `"use":"enc"`}, r)
		}
		w.wantRefused(w.jobToken(), "none of the issuer's keys")
	})
}

// A replacer changes a reply on its way.
type replacer struct {
	http.ResponseWriter
	old, new string
}

func (r replacer) Write(body []byte) (int, error) {
	return r.ResponseWriter.Write([]byte(strings.ReplaceAll(string(body), r.old, r.new)))
}

// FuzzVerify signs whatever it is given, so that it gets past the signature too.
func FuzzVerify(f *testing.F) {
	cluster := testkit.NewCluster()
	verifier := callers.New([]callers.Config{clusterConfig("cluster", cluster)}, callers.Verifier{})
	pod := `{"sub":"system:serviceaccount:iac:root","aud":["` + audience + `"],"exp":9999999999,"kubernetes.io":{"pod":{"name":"a"}}}`
	for _, seed := range []string{pod, strings.Replace(pod, "9999999999", `"NaN"`, 1), `{"sub":["system:serviceaccount:"],"kubernetes.io":7}`, "e30.e30.e30", ".."} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input string) {
		granted := func(callers.Identity) bool { return true }
		if identity, err := verifier.Verify(t.Context(), input, granted); !errors.Is(err, callers.ErrRefused) {
			t.Fatalf("an unsigned token got %+v, %v", identity, err)
		}
		identity, err := verifier.Verify(t.Context(), cluster.Sign(input), granted)
		claims := jwt.ParseClaims([]byte(input))
		switch {
		case err != nil && (input == pod || !errors.Is(err, callers.ErrRefused)):
			t.Fatal(err)
		case err == nil && (claims.One("aud") != audience || claims.One("exp") == "" || identity.Subject != claims.One("sub") || identity.Claims.One("pod") == ""):
			t.Fatalf("accepted as %+v", identity)
		}
	})
}
