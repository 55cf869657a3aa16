package listen_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/listen"
	"github.com/tokenbroker/tokenbroker/internal/selfsigned"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

var limits = listen.Limits{Proven: 2, Unproven: 8, Patience: 100 * time.Millisecond, HeaderBytes: 64 << 10, StopGrace: time.Minute}

// handle takes every path that begins with /key as proof, and /hold/1s as proof for a second.
func handle(w http.ResponseWriter, r *http.Request) {
	if wait, err := time.ParseDuration(strings.TrimPrefix(r.URL.Path, "/hold/")); err == nil {
		release, err := listen.Hold(r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		time.Sleep(wait)
		release()
	} else if !strings.HasPrefix(r.URL.Path, "/key") {
		w.WriteHeader(http.StatusUnauthorized)
	} else if _, err := listen.Hold(r); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	} else if r.URL.Path == "/key/slow" {
		time.Sleep(limits.StopGrace - time.Second)
	} else if r.URL.Path == "/key/upgrade" {
		w.WriteHeader(http.StatusSwitchingProtocols)
		conn, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.Copy(io.Discard, conn)
		_ = conn.Close()
	}
}

func serve(ctx context.Context, t *testing.T, gate *listen.Gate) *testkit.PipeListener {
	listener, served := testkit.NewPipeListener(), make(chan error)
	server := &http.Server{Handler: http.HandlerFunc(handle), Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { served <- gate.Serve(ctx, server, listener, slog.New(slog.DiscardHandler)) }()
	t.Cleanup(func() { testkit.Check(t, <-served) })
	return listener
}

// get returns the status and the body, or "closed".
func get(conn net.Conn, path string) string {
	go fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: x\r\n\r\n", path)
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return "closed"
	}
	defer reply.Body.Close()
	body, _ := io.ReadAll(reply.Body)
	return reply.Status + " " + string(body)
}

func TestFloodNeitherKeepsOutNorDisplacesACaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener := serve(t.Context(), t, listen.NewGate(limits))
		early := listener.Dial()
		var flood []net.Conn
		for range 30 {
			flood = append(flood, listener.Dial())
		}
		late := listener.Dial()
		for range 30 {
			listener.Dial()
		}
		start := time.Now()
		testkit.WantIn(t, get(late, "/key"), "200")
		if waited := time.Since(start); waited != 4*limits.Patience {
			t.Errorf("behind 30 connections, of which 7 fit and 6 are replaced at a time, the caller waited %v", waited)
		}
		time.Sleep(time.Second)
		testkit.WantIn(t, get(late, "/key"), "200")
		testkit.WantIn(t, get(early, "/key"), "200")
		testkit.WantIn(t, get(flood[10], "/"), "closed")
	})
}

func TestHeavyConnectionsGoFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener := serve(t.Context(), t, listen.NewGate(limits))
		light, cut := listener.Dial(), 0
		fmt.Fprintf(light, "GET /key?%s", strings.Repeat("a", 15<<10))
		var heavy []net.Conn
		for range 5 {
			conn := listener.Dial()
			heavy = append(heavy, conn)
			fmt.Fprintf(conn, "GET / HTTP/1.1\r\n%s", strings.Repeat("a: b\r\n", 500))
		}
		synctest.Wait()
		for _, conn := range heavy {
			if _, err := fmt.Fprint(conn, "a"); err != nil {
				cut++
			}
		}
		if cut != 3 {
			t.Errorf("%d of 5 were closed, where 2 fit the budget", cut)
		}
		fmt.Fprint(light, " HTTP/1.0\r\n\r\n")
		reply, _ := io.ReadAll(light)
		testkit.WantIn(t, string(reply), "200")
	})
}

func TestAnsweredRequestsWeighNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := serve(t.Context(), t, listen.NewGate(limits)).Dial()
		for range 100 {
			testkit.WantIn(t, get(conn, "/"+strings.Repeat("a", 10<<10)), "401")
		}
		testkit.WantIn(t, get(conn, "/"+strings.Repeat("a", 72<<10)), "431")
	})
}

func TestProvenConnectionsAreCountedAcrossListenersAndUpgrades(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := listen.NewGate(limits)
		first, second := serve(t.Context(), t, gate), serve(t.Context(), t, gate)
		upgraded := first.Dial()
		testkit.WantIn(t, get(upgraded, "/key/upgrade"), "101")
		testkit.WantIn(t, get(first.Dial(), "/key"), "200")
		testkit.WantIn(t, get(second.Dial(), "/key"), "503", "limit of 2 connections")
		_ = upgraded.Close()
		synctest.Wait()
		testkit.WantIn(t, get(second.Dial(), "/key"), "200")
	})
}

func TestTheLongestIdleConnectionMakesWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener := serve(t.Context(), t, listen.NewGate(limits))
		first, second, third := listener.Dial(), listener.Dial(), listener.Dial()
		for _, conn := range []net.Conn{first, second, first, third} {
			testkit.WantIn(t, get(conn, "/hold/0s"), "200")
		}
		testkit.WantIn(t, get(second, "/hold/0s"), "closed")

		replies := make(chan string)
		for _, conn := range []net.Conn{first, third} {
			go func() { replies <- get(conn, "/hold/1s") }()
		}
		synctest.Wait()
		testkit.WantIn(t, get(listener.Dial(), "/hold/0s"), "503", "limit of 2 connections")
		testkit.WantIn(t, <-replies+<-replies, "200 OK 200 OK")
	})
}

func TestRequestsFinishWithinTheStopGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithTimeout(t.Context(), time.Second)
		defer stop()
		testkit.WantIn(t, get(serve(ctx, t, listen.NewGate(limits)).Dial(), "/key/slow"), "200")
	})
}

func TestTLSCarriesBothProtocols(t *testing.T) {
	certificate, key, err := selfsigned.New("test")
	testkit.Check(t, err)
	pair, err := tls.X509KeyPair(certificate, key)
	testkit.Check(t, err)
	listener, served := testkit.Must(net.Listen("tcp", "127.0.0.1:0")), make(chan error)
	server := &http.Server{Handler: http.HandlerFunc(handle), TLSConfig: &tls.Config{Certificates: []tls.Certificate{pair}}}
	go func() {
		served <- listen.NewGate(limits).Serve(t.Context(), server, listener, slog.New(slog.DiscardHandler))
	}()
	t.Cleanup(func() { testkit.Check(t, <-served) })

	for _, want := range []string{"HTTP/1.1", "HTTP/2.0"} {
		transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: x509.NewCertPool()}, ForceAttemptHTTP2: want == "HTTP/2.0"}
		transport.TLSClientConfig.RootCAs.AddCert(pair.Leaf)
		reply, err := (&http.Client{Transport: transport}).Get("https://" + listener.Addr().String() + "/key")
		testkit.Check(t, err)
		testkit.WantIn(t, reply.Proto+" "+reply.Status, want+" 200")
		_ = reply.Body.Close()
		transport.CloseIdleConnections()
	}
	testkit.WantIn(t, get(testkit.Must(net.Dial("tcp", listener.Addr().String())), "/"), "400", "takes HTTPS")
}
