package sidecar_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// The faults of the process itself are beside the command, in cmd/tokenbroker.
func TestFaults(t *testing.T) {
	suites := map[string]func(*testing.T){"outages": testOutages, "harmless": testHarmlessFaults}
	testkit.Concurrently(t, suites, func(t *testing.T, suite func(*testing.T)) { suite(t) })
}

const shortLife = 5 * time.Second

type outage struct {
	path    string
	handler http.HandlerFunc
	words   string
	atStart bool
}

func dropConnection(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func tooManyRequests(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Retry-After", "3")
	w.WriteHeader(http.StatusTooManyRequests)
}

func truncated(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Length", "1000")
	fmt.Fprint(w, `{"access_token":"`)
}

func endless(w http.ResponseWriter, _ *http.Request) {
	for chunk, err := make([]byte, 4096), error(nil); err == nil; {
		_, err = w.Write(chunk)
	}
}

func testOutages(t *testing.T) {
	testkit.Concurrently(t, map[string]outage{
		"down at start":  {"", dropConnection, "cannot reach Kanidm", true},
		"hung at start":  {"", testkit.Hang, "no answer in time", true},
		"down later":     {"", dropConnection, "cannot reach Kanidm", false},
		"hung":           {testkit.TokenPath, testkit.Hang, "no answer in time", false},
		"hung keys":      {testkit.KeysPath, testkit.Hang, "signing keys", false},
		"429":            {testkit.TokenPath, tooManyRequests, "HTTP 429", false},
		"503":            {testkit.TokenPath, testkit.Reply(503, ""), "HTTP 503", false},
		"server_error":   {testkit.TokenPath, testkit.Reply(400, `{"error":"server_error"}`), "a fault of its own", false},
		"echoing page":   {testkit.TokenPath, testkit.Echo, "HTTP 502", false},
		"truncated body": {testkit.TokenPath, truncated, "broke off", false},
		"endless body":   {testkit.TokenPath, endless, "limit of 1 MiB", false},
	}, func(t *testing.T, o outage) {
		w := testkit.NewWorld(t)
		w.SetLifetime(shortLife)
		fault := testkit.On(o.path, o.handler)
		if o.atStart {
			w.Intercept(fault)
		}
		start(t, w)
		load := testkit.StartLoad(t, w.Dir, shortLife)
		if !o.atStart {
			load.AwaitServed()
			w.Intercept(fault)
			w.RotateKeys() // So that the keys are needed.
		}
		failure := load.AwaitFailure()
		if !strings.Contains(failure.Message, o.words) || strings.Contains(failure.Message, w.APIToken) {
			t.Errorf("the cause is %q", failure.Message)
		}
		file := w.Dir + "/tokens/kubernetes"
		testkit.Eventually(t, "the dying token's file to go", func() bool { return testkit.Read(file) == "" })

		w.Intercept(nil)
		load.AwaitNewToken()
		load.WantOnly(client.IssuerUnavailable)
		testkit.Eventually(t, "the file to come back", func() bool { return testkit.Read(file) != "" })
	})
}

// A harmless fault must cost callers nothing.
type harmless struct {
	lifetime time.Duration
	happen   func(*testing.T, running)
}

func testHarmlessFaults(t *testing.T) {
	const long = 15 * time.Minute
	testkit.Concurrently(t, map[string]harmless{
		"slow issuer":          {2 * shortLife, slowDown},
		"rotated signing keys": {shortLife, func(_ *testing.T, r running) { r.RotateKeys() }},
		"issuer's clock ahead": {shortLife, skewClock(20 * time.Minute)},
		"issuer's clock back":  {shortLife, skewClock(-20 * time.Minute)},
		"rotated API token":    {long, rotateAPIToken},
		"missing API token":    {long, hideAPIToken},
		"stalling clients":     {shortLife, stallAndHangUp},
	}, func(t *testing.T, h harmless) {
		w := testkit.NewWorld(t)
		w.SetLifetime(h.lifetime)
		mountSecret(t, w, w.APIToken)
		r := start(t, w)
		load := testkit.StartLoad(t, w.Dir, h.lifetime)
		load.AwaitServed()
		before := r.token(t, "kubernetes")
		h.happen(t, r)
		testkit.Eventually(t, "a new, valid token", func() bool {
			token := r.token(t, "kubernetes")
			_, err := w.Verify("kubernetes", token)
			return token != before && err == nil
		})
		load.WantOnly()
	})
}

func slowDown(_ *testing.T, r running) {
	r.Intercept(func(w http.ResponseWriter, request *http.Request, issuer http.Handler) {
		select {
		case <-time.After(2 * time.Second):
			issuer.ServeHTTP(w, request)
		case <-request.Context().Done():
			testkit.Hang(w, request)
		}
	})
}

func skewClock(offset time.Duration) func(*testing.T, running) {
	return func(t *testing.T, r running) {
		r.SetClockOffset(offset)
		r.awaitLog(t, "clock and this one differ")
		testkit.Eventually(t, "status to show the skew", func() bool {
			skew := time.Duration(testkit.Must(r.socket.Status(t.Context())).Targets[0].ClockSkew) * time.Second
			return (skew - offset).Abs() < time.Minute
		})
	}
}

func (r running) awaitLog(t *testing.T, words string) {
	t.Helper()
	testkit.Eventually(t, words, func() bool { return strings.Contains(r.log.String(), words) })
}

// mountSecret does as the kubelet does: the file is a link through ..data, which is swapped.
func mountSecret(t *testing.T, w *testkit.World, token string) {
	version := testkit.Must(os.MkdirTemp(w.Home, "..20"))
	testkit.Write(t, version+"/token", token)
	for _, link := range [][2]string{{version, w.Home + "/..data"}, {"..data/token", w.TokenFile}} {
		testkit.Check(t, os.Symlink(link[0], w.Home+"/..link"))
		testkit.Check(t, os.Rename(w.Home+"/..link", link[1]))
	}
}

func rotateAPIToken(t *testing.T, r running) {
	mountSecret(t, r.World, r.NewAPIToken("tofu", devissuer.APITokenOptions{}))
	r.Revoke(r.APIToken)
}

func hideAPIToken(t *testing.T, r running) {
	testkit.Check(t, os.Remove(r.TokenFile))
	r.awaitLog(t, "does not exist")
	mountSecret(t, r.World, r.APIToken)
}

func stallAndHangUp(t *testing.T, r running) {
	const request = "GET /v1/tokens/kubernetes HTTP/1.1\r\nHost: x\r\n\r\n"
	for range 20 {
		deaf, gone := r.dial(), r.dial()
		t.Cleanup(func() { _ = deaf.Close() })
		fmt.Fprint(deaf, strings.Repeat(request, 50))
		fmt.Fprint(gone, request)
		_ = gone.Close()
	}
	stalled := r.dial()
	defer stalled.Close()
	fmt.Fprint(stalled, request[:20])
	_ = stalled.SetDeadline(time.Now().Add(time.Minute))
	if _, err := io.ReadAll(stalled); err != nil {
		t.Errorf("the stalled client was not dropped: %v", err)
	}
}

func TestRefusalIsRetriedAtOnceWhenTheFileChanges(t *testing.T) {
	w := testkit.NewWorld(t)
	w.Revoke(w.APIToken)
	r := start(t, w)
	if _, err := r.socket.Token(t.Context(), "kubernetes", 0); !fault.Is(err, client.CredentialRejected) {
		t.Fatalf("got %v", err)
	}
	testkit.Write(t, w.TokenFile, w.NewAPIToken("tofu", devissuer.APITokenOptions{}))
	r.token(t, "kubernetes")
}
