package hub_test

import (
	"flag"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/hub"
	"github.com/tokenbroker/tokenbroker/internal/hubtest"
	"github.com/tokenbroker/tokenbroker/internal/hubwire"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func handler(t testing.TB, site *hubtest.Site) http.Handler {
	h, stop, err := hub.WithoutListeners(testkit.Must(site.Load()),
		hub.Options{Log: slog.New(slog.DiscardHandler), Transport: &world{Site: site}})
	t.Cleanup(stop)
	testkit.Check(t, err)
	return h
}

func postTo(h http.Handler, form string) *httptest.ResponseRecorder {
	request, recorder := testkit.Must(http.NewRequest(http.MethodPost, "/token", strings.NewReader(form))), httptest.NewRecorder()
	request.Header.Set("Content-Type", formType)
	h.ServeHTTP(recorder, request)
	return recorder
}

// Package broker simulates the whole week on every run. Here, with every request
// verified and every exchange real, a week takes half a minute.
var days = flag.Int("days", 1, "how many days of retries to simulate")

func TestDaysOfRetries(t *testing.T) {
	t.Parallel()
	period := time.Duration(*days) * 24 * time.Hour
	site, today := hubtest.NewSite(t, "hub.example.com:8443"), time.Now()
	site.Jobs.SetLifetime(period + 2*time.Hour)
	form := hubtest.Form(site.JobToken(), "argocd").Encode()

	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(today)) // The job's token is not valid before.
		h, shortest := handler(t, site), int64(900)
		for start := time.Now(); time.Since(start) < period; time.Sleep(15 * time.Second) {
			reply := postTo(h, form)
			if reply.Code != 200 {
				t.Fatalf("after %s: %s", time.Since(start), reply.Body)
			}
			shortest = min(shortest, decode[hubwire.Token](t, reply.Body.String()).ExpiresIn)
		}
		busy := site.Kanidm.Exchanges("argocd")
		time.Sleep(time.Hour)
		idle := site.Kanidm.Exchanges("argocd") - busy
		t.Logf("%d exchanges in %s and %d in an idle hour; the shortest token had %d s left", busy, period, idle, shortest)
		if busy*7 >= 1600**days || idle > 0 || shortest < 300 {
			t.Error("want under 1,600 a week, none, and at least 300 s")
		}
		if reply := postTo(h, form); reply.Code != 200 || decode[hubwire.Token](t, reply.Body.String()).ExpiresIn < 890 {
			t.Errorf("after the idle hour: %s", reply.Body)
		}
	})
}

func TestOnlyStrangersAreThrottled(t *testing.T) {
	t.Parallel()
	site := hubtest.NewSite(t, "127.0.0.1:1")
	synctest.Test(t, func(t *testing.T) {
		h := handler(t, site)
		stranger := site.Jobs.Token(devissuer.PushJob().With("repository_id", "43"), site.URL)
		for _, c := range []struct {
			token   string
			refused int
		}{{"junk", 200}, {stranger, 200}, {site.JobToken(), 210}} {
			statuses := map[int]int{}
			for range 210 {
				statuses[postTo(h, hubtest.Form(c.token, "kubernetes").Encode()).Code]++
			}
			if statuses[400] != c.refused || statuses[429] != 210-c.refused {
				t.Errorf("got %v, want %d refusals and the rest throttled", statuses, c.refused)
			}
		}
	})
}

// FuzzRequests puts a good token in for $T, so that it gets past the caller's check too.
func FuzzRequests(f *testing.F) {
	site := hubtest.NewSite(f, "127.0.0.1:1")
	site.Service.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { _ = r.Header.Write(w) })
	h, token := handler(f, site), site.JobToken()
	good := strings.Replace(hubtest.Form("T", "argocd").Encode(), "=T", "=$T", 1)
	for _, seed := range [][4]string{
		{"POST", "/token", "", good}, {"POST", "/token", "", strings.Replace(good, "argocd", "forgejo", 1)},
		{"POST", "/token", "", good + "&audience=kubernetes"}, {"POST", "/token", "", "subject_token=%zz;"},
		{"GET", "/v1/targets", "bearer  $T", ""}, {"GET", "/proxy/forgejo/x", "token $T", ""}, {"GET", "/proxy/forgejo", "Basic Og==", ""},
		{"GET", "/proxy/forgej%6f/x", "Bearer $T", ""}, {"GET", "/proxy/kubernetes%2f..%2fforgejo/", "Bearer $T", ""}, {"GET", "//proxy/forgejo/", "", ""},
	} {
		f.Add(seed[0], seed[1], seed[2], seed[3])
	}
	f.Fuzz(func(t *testing.T, method, path, authorization, body string) {
		request, err := http.NewRequest(method, site.URL+"/"+strings.TrimPrefix(path, "/"), strings.NewReader(strings.ReplaceAll(body, "$T", token)))
		if err != nil {
			return
		}
		request.Header = http.Header{"Content-Type": {formType}, "Authorization": {strings.ReplaceAll(authorization, "$T", token)}}
		reply := httptest.NewRecorder()
		h.ServeHTTP(reply, request)
		needsGrant := reply.Header().Get("X-Request-Id") != ""
		switch {
		case reply.Code == 200 && needsGrant && !strings.Contains(authorization+body, "$T"):
			t.Errorf("served without a token: %s", reply.Body)
		case reply.Code != 200 && [3]string{method, path, body} == [3]string{"POST", "/token", good}:
			t.Errorf("a good request got %s", reply.Body)
		case strings.Contains(reply.Body.String(), site.Kanidm.APIToken), site.Kanidm.Exchanges("kubernetes") > 0,
			!strings.HasPrefix(request.URL.Path, "/proxy/forgejo") && strings.Contains(reply.Body.String(), hubtest.StaticToken):
			t.Errorf("it got what it has no grant for: %s", reply.Body)
		}
	})
}
