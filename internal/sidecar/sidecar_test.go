package sidecar_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/engine"
	"github.com/tokenbroker/tokenbroker/internal/sidecar"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A running is a broker in this process, and its issuer.
type running struct {
	*testkit.World
	socket client.Client
	log    *testkit.Log
}

func start(t *testing.T, w *testkit.World, settings ...string) running {
	t.Helper()
	r := launch(t, w, settings...)
	testkit.Check(t, r.socket.Ready(t.Context()))
	return r
}

func launch(t *testing.T, w *testkit.World, settings ...string) running {
	t.Helper()
	r := running{w, client.Client{Dir: w.Dir}, new(testkit.Log)}
	s, err := sidecar.Start(t.Context(), sidecar.Options{
		Executable: "/bin/sh",
		Options: engine.Options{
			Config: w.Config(settings...), Version: "v0-test",
			Log: slog.New(slog.NewTextHandler(r.log, &slog.HandlerOptions{Level: slog.LevelDebug})),
		},
	})
	testkit.Check(t, err)
	t.Cleanup(func() {
		if err := s.Wait(); err != nil || strings.Contains(r.log.String(), w.APIToken) {
			t.Errorf("stopped with %v, or logged the API token", err)
		}
	})
	return r
}

func (r running) token(t *testing.T, target string) string {
	t.Helper()
	token, err := r.socket.Token(t.Context(), target, 0)
	testkit.Check(t, err)
	return token.Token
}

func (r running) dial() net.Conn { return testkit.Must(net.Dial("unix", r.Dir+"/broker.sock")) }

// ask sends a request line and headers, and returns the whole raw reply.
func ask(conn net.Conn, request string, headers ...string) string {
	defer conn.Close()
	fmt.Fprintf(conn, "%s HTTP/1.0\r\n%s\r\n", request, strings.Join(append(headers, ""), "\r\n"))
	reply, _ := io.ReadAll(conn)
	return string(reply)
}

func TestRoutes(t *testing.T) {
	r := start(t, testkit.NewWorld(t), "TARGETS=kubernetes,nobody", "TARGET_KUBERNETES_URL=https://kube.example.com")
	token := r.token(t, "kubernetes")
	for request, want := range map[string][]string{
		"GET /v1/tokens/kubernetes?min_ttl=5m":                   {" 200 ", `{"token":"` + token + `","expires_at":"20`, `"expires_in":8`},
		"GET /v1/exec-credential/kubernetes":                     {" 200 ", `k8s.io/v1"`, token, "expirationTimestamp"},
		"GET /v1/exec-credential/kubernetes?api_version=v1beta1": {" 200 ", `k8s.io/v1beta1"`},
		"GET /v1/exec-credential/kubernetes?api_version=v2":      {" 400 ", `"error":"bad_request"`},
		"GET /v1/tokens/kubernetes?min_ttl=1h":                   {" 400 ", "they last 14m59s"},
		"GET /v1/tokens/kubernetes?min_ttl=soon":                 {" 400 ", "min_ttl"},
		"GET /v1/tokens/kubernetes?audience=argocd":              {" 400 ", `unknown parameter \"audience\"`},
		"GET /v1/tokens/kubernetes?via=made-up":                  {" 400 ", "via"},
		"GET /v1/tokens/kubernets":                               {" 404 ", `"error":"unknown_target"`, "did you mean"},
		"GET /v1/tokens/nobody":                                  {" 403 ", `"error":"access_denied"`, `"operation_id"`},
		"GET /v1/kubeconfig":                                     {" 200 ", testkit.Read(r.Dir + "/kubeconfig"), `current-context: kubernetes`},
		"GET /v1/targets":                                        {" 200 ", `"url":"https://kube.example.com"`},
		"GET /v1/doctor?target=nobody":                           {" 200 ", `"ok":false`},
		"GET /healthz":                                           {" 200 "},
		"GET /readyz":                                            {" 200 "},
		"GET /v2":                                                {" 404 ", `"error":"bad_request"`},
		"POST /v1/tokens/kubernetes":                             {" 405 "},
	} {
		testkit.WantIn(t, ask(r.dial(), request), want...)
	}
	if reply := ask(r.dial(), "GET /v1/tokens/kubernetes", "Accept: text/plain"); !strings.HasSuffix(reply, "\r\n\r\n"+token) {
		t.Errorf("the plain reply is %q", reply)
	}
}

func TestMetricsAddressServesNoSecret(t *testing.T) {
	w := testkit.NewWorld(t)
	expiry := time.Now().Add(13 * 24 * time.Hour)
	testkit.Write(t, w.TokenFile, w.NewAPIToken("tofu", devissuer.APITokenOptions{Label: "short", Expiry: expiry}))
	r := start(t, w, "METRICS_ADDR=127.0.0.1:0", "TARGETS=kubernetes,nobody")
	r.token(t, "kubernetes")
	_, _ = r.socket.Token(t.Context(), "made-up", 0)
	address := regexp.MustCompile(`address=(\S+)`).FindStringSubmatch(r.log.String())[1]
	get := func(path string) string { return ask(testkit.Must(net.Dial("tcp", address)), "GET "+path) }

	for _, route := range sidecar.Routes() {
		path := strings.Replace(strings.TrimPrefix(route, "GET "), "{target}", "kubernetes", 1)
		testkit.WantIn(t, get(path), map[bool]string{true: " 404 ", false: " 200 "}[strings.HasPrefix(path, "/v1/")])
	}
	metrics := get("/metrics")
	testkit.WantIn(t, metrics,
		`tokenbroker_exchanges_total{result="success",target="kubernetes"} 1`,
		`tokenbroker_exchanges_total{result="access_denied",target="nobody"} 1`,
		`tokenbroker_exchange_duration_seconds_count{target="kubernetes"} 1`,
		`tokenbroker_token_expiry_timestamp_seconds{target="nobody"} 0`,
		`tokenbroker_token_expiry_timestamp_seconds{target="kubernetes"} 1.`,
		fmt.Sprintf(`tokenbroker_api_token_expiry_timestamp_seconds{target="kubernetes"} %g`, float64(expiry.Unix())),
		`tokenbroker_tokens_served_total{target="kubernetes",via="token"} 1`,
	)
	if strings.Contains(metrics, "made-up") {
		t.Error("a caller chose a label")
	}
	testkit.WantIn(t, r.log.String(), `msg="the API token expires within 14 days" target=kubernetes label=short`)
}

func TestAuditLineOncePerCallerAndToken(t *testing.T) {
	r := start(t, testkit.NewWorld(t))
	for round := 1; round <= 2; round++ {
		var claims struct{ JTI string }
		for range 3 {
			raw, err := r.Verify("kubernetes", r.token(t, "kubernetes"))
			testkit.Check(t, errors.Join(err, json.Unmarshal(raw, &claims)))
			ask(r.dial(), "GET /v1/exec-credential/kubernetes")
		}
		for _, via := range []string{"token", "exec-credential", "file"} {
			line := fmt.Sprintf(`msg="token served" target=kubernetes audit=true via=%s uid=%d jti=%s`, via, os.Geteuid(), claims.JTI)
			if n := strings.Count(r.log.String(), line); n != 1 {
				t.Errorf("round %d: %d times %s", round, n, line)
			}
		}
		_, err := r.socket.Doctor(t.Context()) // It renews.
		testkit.Check(t, err)
	}
}

func TestReadyDoesNotMeanSuccess(t *testing.T) {
	w := testkit.NewWorld(t)
	w.Close()
	r := start(t, w, "TARGET_KUBERNETES_URL=https://kube.example.com", "INSTALL=true")
	testkit.WantIn(t, testkit.Read(w.Dir+"/kubeconfig"), `current-context: kubernetes`, w.Dir+"/bin/tokenbroker")
	if testkit.Read(w.Dir+"/bin/tofu") != testkit.Read("/bin/sh") || testkit.Read(w.Dir+"/tokens/kubernetes") != "" {
		t.Error("the program is not installed, or there is a token")
	}
	status, err := r.socket.Status(t.Context())
	if err != nil || !status.Ready || status.Targets[0].State != "failing" || status.Targets[0].LastError.Code != client.IssuerUnavailable {
		t.Errorf("got %+v, %v", status, err)
	}
}

func TestFilesArePrivate(t *testing.T) {
	for group, modes := range map[string][4]fs.FileMode{"": {0o700, 0o600, 0o600, 0o600}, strconv.Itoa(os.Getegid()): {0o750, 0o660, 0o640, 0o600}} {
		r := start(t, testkit.NewWorld(t), "SOCKET_GROUP="+group)
		for i, name := range []string{".", "broker.sock", "kubeconfig", "tokens/kubernetes"} {
			if mode := testkit.Must(os.Stat(filepath.Join(r.Dir, name))).Mode().Perm(); mode != modes[i] {
				t.Errorf("socket_group %q: %s has mode %o", group, name, mode)
			}
		}
		if testkit.Read(r.Dir+"/tokens/kubernetes") != r.token(t, "kubernetes") {
			t.Error("the file and the socket differ")
		}
	}
}

func TestStaticTokens(t *testing.T) {
	w := testkit.NewWorld(t)
	file := testkit.Write(t, w.Home+"/static", "first\n")
	r := start(t, w, "TARGETS=forgejo,gateway", "TARGET_FORGEJO_STATIC_TOKEN_FILE="+file, "TARGET_GATEWAY_STATIC_TOKEN_FILE="+w.TokenFile)
	testkit.WantIn(t, r.log.String(), "holds a Kanidm API token, which is never handed out")
	testkit.Write(t, file, "second")
	if token := r.token(t, "forgejo"); token != "second" {
		t.Errorf("got %q", token)
	}
	testkit.Write(t, file, "third")
	testkit.Eventually(t, "the file to follow", func() bool { return testkit.Read(w.Dir+"/tokens/forgejo") == "third" })
}

func TestTargetsHaveTheirOwnAccounts(t *testing.T) {
	w := testkit.NewWorld(t)
	other := testkit.Write(t, w.Home+"/other", w.Grant(devissuer.Account{Name: "other", Groups: testkit.Account.Groups}))
	r := start(t, w, "TARGETS=kubernetes,second", "TARGET_SECOND_AUDIENCE=kubernetes", "TARGET_SECOND_SUBJECT_TOKEN_FILE="+other)
	status, err := r.socket.Status(t.Context())
	if err != nil || status.Targets[0].Identity != "tofu" || status.Targets[1].Identity != "other" {
		t.Errorf("got %+v, %v", status, err)
	}
}

func TestFiveHundredCallersOnTheSocketCauseOneExchange(t *testing.T) {
	w, asked := testkit.NewWorld(t), make(chan struct{})
	w.Intercept(func(w http.ResponseWriter, r *http.Request, issuer http.Handler) {
		<-asked
		issuer.ServeHTTP(w, r)
	})
	r := launch(t, w)
	callers := make([]net.Conn, 500)
	for i := range callers {
		callers[i] = r.dial()
		defer callers[i].Close()
		fmt.Fprint(callers[i], "GET /v1/tokens/kubernetes HTTP/1.0\r\n\r\n")
	}
	close(asked)
	for _, conn := range callers {
		reply, _ := io.ReadAll(conn)
		testkit.WantIn(t, string(reply), `{"token":"eyJ`)
	}
	if n := r.Exchanges("kubernetes"); n != 1 {
		t.Errorf("%d exchanges", n)
	}
}

func TestConnectionsOverTheLimitAreRefused(t *testing.T) {
	r := start(t, testkit.NewWorld(t))
	const limit = 512
	var held []net.Conn
	for len(held) <= limit {
		conn := r.dial()
		defer conn.Close()
		held = append(held, conn)
		fmt.Fprint(conn, "GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n")
		reply := make([]byte, 1024)
		if n, _ := conn.Read(reply); bytes.Contains(reply[:n], []byte("limit of 512 connections")) {
			break
		}
	}
	// The connection of the readiness check may not have been counted out yet.
	if _, err := r.socket.Status(t.Context()); len(held) < limit || err == nil && len(held) > limit {
		t.Fatalf("with %d connections: %v", len(held), err)
	}
	_ = held[0].Close()
	testkit.Eventually(t, "room for a caller", func() bool { return r.socket.Ready(t.Context()) == nil })
}

func TestRotatedCAReachesTheFilesAndTheFingerprint(t *testing.T) {
	w := testkit.NewWorld(t)
	settings := []string{"TARGET_KUBERNETES_URL=https://kube.example.com", "TARGET_KUBERNETES_CA_FILE=" + testkit.Write(t, w.Home+"/kube.pem", string(w.CA))}
	r := start(t, w, settings...)
	_, next := testkit.TLSServer(t, http.NotFoundHandler())
	testkit.Write(t, w.Home+"/kube.pem", string(next))
	testkit.Eventually(t, "the CA file to follow", func() bool { return testkit.Read(w.Dir+"/ca/kubernetes.pem") == string(next) })
	targets, err := r.socket.Targets(t.Context())
	if err != nil || targets[0].Fingerprint != w.Config(settings...).Targets[0].Fingerprint() {
		t.Errorf("a command with the same settings would pass over this broker: %v", err)
	}
	testkit.WantIn(t, testkit.Read(w.Dir+"/kubeconfig"), base64.StdEncoding.EncodeToString(next))
}

func TestExpiryMetricClearsWithATokenThatNeverExpires(t *testing.T) {
	w := testkit.NewWorld(t)
	testkit.Write(t, w.TokenFile, w.NewAPIToken("tofu", devissuer.APITokenOptions{Expiry: time.Now().Add(-time.Hour)}))
	r := start(t, w)
	testkit.Write(t, w.TokenFile, w.APIToken)
	r.token(t, "kubernetes")
	testkit.WantIn(t, ask(r.dial(), "GET /metrics"), `tokenbroker_api_token_expiry_timestamp_seconds{target="kubernetes"} +Inf`)
}
