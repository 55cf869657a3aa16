package client_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func serving(t *testing.T, handler http.HandlerFunc) string {
	dir := testkit.Dir(t)
	server := &httptest.Server{Listener: testkit.Must(net.Listen("unix", dir+"/broker.sock")), Config: &http.Server{Handler: handler}}
	server.Start()
	t.Cleanup(server.Close)
	return dir
}

func TestErrorsAreTyped(t *testing.T) {
	for words, c := range map[string]struct {
		dir  string
		code client.Code
	}{
		"none is running":  {testkit.Dir(t), client.NoBroker},
		"too long":         {"/" + strings.Repeat("a", 200), client.NoBroker},
		"connection broke": {serving(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }), client.NoBroker},
		"not one that":     {serving(t, testkit.Reply(200, "<html>")), client.Internal},
		"a newer kind":     {serving(t, testkit.Reply(418, `{"error":"new","message":"a newer kind"}`)), "new"},
	} {
		_, err := client.Client{Dir: c.dir}.Token(t.Context(), "a", 0)
		if failure, ok := errors.AsType[*client.Error](err); !ok || failure.Code != c.code || !strings.Contains(failure.Message, words) {
			t.Errorf("got %#v, want %s with %q", err, c.code, words)
		}
	}
}

func TestTargetCannotChangeTheRequest(t *testing.T) {
	const target = "../status?a= HTTP/1.1\r\nX: y"
	dir := serving(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"token":%q}`, r.URL.Path+" "+r.URL.RawQuery)
	})
	if got, err := (client.Client{Dir: dir}).Token(t.Context(), target, time.Minute); got.Token != "/v1/tokens/"+target+" min_ttl=1m0s&via=" {
		t.Errorf("got %q, %v", got.Token, err)
	}
}

func TestCallEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	dir := serving(t, func(w http.ResponseWriter, r *http.Request) {
		cancel()
		testkit.Hang(w, r)
	})
	if err := (client.Client{Dir: dir}).Ready(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestDefaultDirIsPrivate(t *testing.T) {
	if _, err := os.Stat("/run/tokenbroker"); err == nil {
		t.Skip("this machine has the folder of a pod")
	}
	runtimeDir := testkit.Dir(t)
	t.Setenv("XDG_RUNTIME_DIR", runtimeDir)
	dir, err := client.DefaultDir()
	if err != nil || dir != runtimeDir+"/tokenbroker" || testkit.Must(os.Stat(dir)).Mode().Perm() != 0o700 {
		t.Fatalf("got %q, %v", dir, err)
	}
	testkit.Check(t, os.Chmod(dir, 0o777))
	if _, err := client.DefaultDir(); err == nil {
		t.Error("took a folder that anyone may write to")
	}
}
