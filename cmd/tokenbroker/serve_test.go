package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func TestSIGTERMWaitsForNothing(t *testing.T) {
	t.Parallel()
	w := testkit.NewWorld(t)
	broker := serve(t, w)
	stalled := testkit.Must(net.Dial("unix", w.Dir+"/broker.sock"))
	defer stalled.Close()
	fmt.Fprint(stalled, "GET /v1/")
	hanging := make(chan context.Context, 2)
	w.Intercept(testkit.On(testkit.TokenPath, func(w http.ResponseWriter, r *http.Request) {
		hanging <- r.Context()
		testkit.Hang(w, r)
	}))
	// This exchange hangs first, so it would time out before the broker's.
	command(t, w.Environ("TARGETS=argocd"), "token", "argocd").start(t)
	earlier := <-hanging
	command(t, nil, "doctor", "--dir", w.Dir).start(t)
	<-hanging

	testkit.Check(t, broker.Process.Signal(syscall.SIGTERM))
	broker.wantExit(t, 0)
	if earlier.Err() != nil {
		t.Error("it sat out the hung exchange")
	}
	for _, name := range []string{"broker.sock", "tokens/kubernetes"} {
		if _, err := os.Lstat(filepath.Join(w.Dir, name)); err == nil {
			t.Errorf("%s is left", name)
		}
	}
}

func TestRestartAfterKill(t *testing.T) {
	t.Parallel()
	w := testkit.NewWorld(t)
	first := serve(t, w)
	load := testkit.StartLoad(t, w.Dir, 15*time.Minute)
	load.AwaitServed()
	load.ExpectNoBroker()
	testkit.Check(t, first.Process.Kill())
	first.wantExit(t, -1)
	_ = load.AwaitFailure()
	testkit.Must(os.Lstat(w.Dir + "/broker.sock"))

	serve(t, w)
	load.AwaitServed()
	load.WantOnly(client.NoBroker)
}

func TestSecondBrokerLeavesTheFirstAlone(t *testing.T) {
	t.Parallel()
	w := testkit.NewWorld(t)
	serve(t, w)
	load := testkit.StartLoad(t, w.Dir, 15*time.Minute)
	load.AwaitServed()
	second := command(t, w.Environ(), "serve")
	second.wantExit(t, 2)
	testkit.WantIn(t, second.stderr.String(), "another broker is running in "+w.Dir)
	if token := command(t, nil, "token", "kubernetes", "--dir", w.Dir).wantExit(t, 0); token != testkit.Read(w.Dir+"/tokens/kubernetes")+"\n" {
		t.Error("the token file is gone")
	}
	load.WantOnly()
}

// Its timers do not run, and its token expires meanwhile.
func TestWakingFromSleep(t *testing.T) {
	t.Parallel()
	const lifetime = 4 * time.Second
	w := testkit.NewWorld(t)
	w.SetLifetime(lifetime)
	broker := serve(t, w)
	testkit.Check(t, broker.Process.Signal(syscall.SIGSTOP))
	old := testkit.Read(w.Dir + "/tokens/kubernetes")
	testkit.Eventually(t, "the token to expire", func() bool {
		_, err := w.Verify("kubernetes", old)
		return err != nil
	})
	load := testkit.StartLoad(t, w.Dir, lifetime)
	testkit.Check(t, broker.Process.Signal(syscall.SIGCONT))
	_, err := w.Verify("kubernetes", strings.TrimSpace(command(t, nil, "token", "kubernetes", "--dir", w.Dir).wantExit(t, 0)))
	testkit.Check(t, err)
	load.AwaitServed()
	load.WantOnly()
}

func TestTwoHundredProcessesMakeOneExchange(t *testing.T) {
	t.Parallel()
	w := testkit.NewWorld(t)
	var callers []program
	for range 200 {
		callers = append(callers, command(t, w.Environ(), "exec-credential", "kubernetes").start(t))
	}
	for _, caller := range callers {
		testkit.WantIn(t, caller.wantExit(t, 0), `"token":"eyJ`)
	}
	if n := w.Exchanges("kubernetes"); n != 1 {
		t.Errorf("%d exchanges", n)
	}
}

func TestHTTPSProxyIsHonoured(t *testing.T) {
	t.Parallel()
	issuer, ca := testkit.TLSServer(t, testkit.GenericIssuer("", nil, testkit.Reply(200, `{"access_token":"opaque","expires_in":900}`)))
	var tunnels atomic.Int32
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		tunnels.Add(1)
		testkit.Tunnel(w, func() (net.Conn, error) { return net.Dial("tcp", issuer.Listener.Addr().String()) })
	}))
	defer proxy.Close()
	w := testkit.NewWorld(t)
	// Go bypasses a proxy for "localhost", but not with the final dot.
	environ := w.Environ("ISSUER_KIND=generic", "ISSUER_CA_FILE="+testkit.Write(t, w.CAFile, string(ca)),
		"ISSUER_URL="+strings.Replace(issuer.URL, "127.0.0.1", "localhost.", 1)+"/realm")
	if token := command(t, append(environ, "HTTPS_PROXY="+proxy.URL), "token", "kubernetes").wantExit(t, 0); token != "opaque\n" || tunnels.Load() == 0 {
		t.Errorf("got %q through %d tunnels", token, tunnels.Load())
	}
}
