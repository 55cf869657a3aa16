package hub_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/tokenbroker/tokenbroker/internal/hub"
	"github.com/tokenbroker/tokenbroker/internal/hubtest"
	"github.com/tokenbroker/tokenbroker/internal/process"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// A world is a hub and the servers that it calls, on a simulated clock and with no network between
// them. Only the service behind the proxy has a socket, so time stands still while it is called.
type world struct {
	*hubtest.Site
	t   *testing.T
	hub *hub.Hub
	log *logFile

	mu sync.Mutex
	// faults each strike the next request whose path has that ending.
	faults map[string]mishap
	struck int
}

// A mishap is what a server does in place of answering.
type mishap func(*http.Request) (*http.Response, error)

var mishaps = map[string]mishap{
	"429":               testkit.InProcess(tooManyRequests).RoundTrip,
	"500":               testkit.InProcess(testkit.Reply(http.StatusInternalServerError, "")).RoundTrip,
	"a hang":            testkit.InProcess(testkit.Hang).RoundTrip,
	"a dead connection": func(*http.Request) (*http.Response, error) { return nil, syscall.ECONNRESET },
}

func tooManyRequests(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Retry-After", "1")
	w.WriteHeader(http.StatusTooManyRequests)
}

// steps are the endings of the paths that a hub calls at Kanidm, the API server and a CI issuer.
var steps = []string{
	"/kubernetes" + wellKnown, "/argocd" + wellKnown, testkit.KeysPath, testkit.TokenPath,
	"/openid/v1/jwks", "/tokenreviews", "/actions" + wellKnown, "/.well-known/keys",
}

const wellKnown = "/.well-known/openid-configuration"

// inWorld lets prepare change the site before the hub starts.
func inWorld(t *testing.T, prepare func(*hubtest.Site), test func(*world)) {
	t.Helper()
	site := hubtest.NewSite(t, "hub.example.com:8443")
	site.Jobs.UseAlgorithm(jose.ES256) // Its keys are quick to make.
	if prepare != nil {
		prepare(site)
	}
	today := time.Now()
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(today)) // The API token was made today.
		w := &world{Site: site, t: t, log: &logFile{lines: map[string][]logLine{}}, faults: map[string]mishap{}}
		output := process.NewLogWriter(w.log, func(lines int) { t.Errorf("the log lost %d lines", lines) })
		var stop func()
		var err error
		w.hub, stop, err = hub.WithoutListeners(testkit.Must(site.Load()), hub.Options{
			Load: site.Load, Log: slog.New(slog.NewJSONHandler(output, nil)), LogOutput: output, Transport: w,
		})
		defer time.Sleep(time.Minute) // Whatever still waits for a server gives up.
		defer stop()
		testkit.Check(t, err)
		test(w)
	})
}

// strike arms one fault.
func (w *world) strike(ending string, fault mishap) {
	w.mu.Lock()
	defer w.mu.Unlock()
	clear(w.faults)
	if fault != nil {
		w.faults[ending] = fault
	}
}

func (w *world) takeFault(r *http.Request) mishap {
	w.mu.Lock()
	defer w.mu.Unlock()
	for ending, fault := range w.faults {
		if strings.HasSuffix(r.URL.Host+r.URL.Path, ending) {
			delete(w.faults, ending)
			w.struck++
			return fault
		}
	}
	return nil
}

// RoundTrip is the whole network.
func (w *world) RoundTrip(r *http.Request) (*http.Response, error) {
	if fault := w.takeFault(r); fault != nil {
		return fault(r)
	}
	var server http.Handler = w.Cluster
	switch origin := "https://" + r.URL.Host; {
	case origin == w.URL:
		server = w.hub
	case origin == w.Kanidm.URL:
		server = w.Kanidm
	case strings.HasPrefix(w.Jobs.URL, origin+"/"):
		server = w.Jobs
	}
	return testkit.InProcess(server.ServeHTTP).RoundTrip(r)
}

func (w *world) serve(request *http.Request) reply {
	recorder := httptest.NewRecorder()
	w.hub.ServeHTTP(recorder, request)
	return reply{recorder.Code, recorder.Header(), recorder.Body.String()}
}

func (w *world) post(form url.Values) reply {
	request := httptest.NewRequest(http.MethodPost, "/token", strings.NewReader(form.Encode()))
	request.Header.Set("Content-Type", formType)
	return w.serve(request)
}

func (w *world) exchange(token, target string) reply { return w.post(hubtest.Form(token, target)) }

func (w *world) get(path, token string) reply {
	request := httptest.NewRequest(http.MethodGet, path, nil)
	request.Header.Set("Authorization", "Bearer "+token)
	return w.serve(request)
}

func (w *world) want(r reply, status int, words ...string) reply {
	w.t.Helper()
	if r.status != status {
		w.t.Errorf("got %d, want %d: %s\n%+v", r.status, status, r.body, w.log.of(r.id()))
	}
	testkit.WantIn(w.t, r.body, words...)
	return r
}

func (w *world) edit(old, replacement string) {
	w.Edit(old, replacement)
	_ = w.hub.Reload() // Some edits are meant to be bad.
}

func (r reply) id() string { return r.header.Get("X-Request-Id") }

// answerAndClose keeps the simulated clock going, which an idle connection would stop.
func answerAndClose(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Connection", "close")
	_, _ = io.WriteString(w, "answered")
}

type logLine struct {
	Msg, Result, Target, Account, Path, Reason string
	RequestID                                  string `json:"request_id"`
	Audit                                      bool
	Status                                     int
}

// A logFile is the far end of a hub's log, which can stall or fill up.
type logFile struct {
	mu                 sync.Mutex
	stallsUntil, fills time.Time
	lines              map[string][]logLine
}

// stall blocks each write for a time, as a pipe does whose reader has stopped.
func (l *logFile) stall(d time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stallsUntil = time.Now().Add(d)
}

// fill fails each write for a time, as a full disk does.
func (l *logFile) fill(d time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fills = time.Now().Add(d)
}

func (l *logFile) Write(lines []byte) (int, error) {
	l.mu.Lock()
	stall := time.Until(l.stallsUntil)
	l.mu.Unlock()
	time.Sleep(stall)
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Now().Before(l.fills) {
		return 0, errors.New("no space left on device")
	}
	for text := range strings.Lines(string(lines)) {
		var line logLine
		if err := json.Unmarshal([]byte(text), &line); err != nil {
			panic(fmt.Sprintf("the log has a torn line: %q", text))
		}
		l.lines[line.RequestID] = append(l.lines[line.RequestID], line)
	}
	return len(lines), nil
}

// of lists the lines of one request that have been written.
func (l *logFile) of(id string) []logLine {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.lines[id])
}

// count is the number of lines with this message, in all requests.
func (l *logFile) count(message string) (n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, lines := range l.lines {
		for _, line := range lines {
			if line.Msg == message {
				n++
			}
		}
	}
	return n
}
