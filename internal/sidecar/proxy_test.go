package sidecar_test

import (
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func TestProxyServesOnlyLocalToolsWithTheKey(t *testing.T) {
	w := testkit.NewWorld(t)
	r := start(t, w, "TARGETS=argocd", "TARGET_ARGOCD_URL="+w.URL, "TARGET_ARGOCD_CA_FILE="+w.CAFile, "TARGET_ARGOCD_PROXY_ADDR=127.0.0.1:0")
	targets, err := r.socket.Targets(t.Context())
	testkit.Check(t, err)
	local, key := testkit.Must(url.Parse(targets[0].URL)), "Authorization: Bearer "+r.token(t, "argocd")
	host := "Host: " + local.Host
	for _, c := range []struct {
		status  string
		headers []string
	}{
		{" 200 ", []string{host, key}},
		{" 200 ", []string{"Host: localhost:" + local.Port(), key}},
		{" 200 ", []string{host, key, "Origin: " + local.String()}},
		{" 401 ", []string{host}},
		{" 401 ", []string{host, "Origin: " + local.String()}},
		{" 403 ", []string{host, key, "Origin: null"}},
		{" 403 ", []string{host, key, "Origin: http://127.0.0.1:1"}},
		{" 401 ", []string{host, key + "x"}},
		{" 403 ", []string{"Host: other.example.com:" + local.Port(), key}},
		{" 403 ", []string{"Host: localhost:1", key}},
		{" 403 ", []string{host, key, "Origin: https://other.example.com"}},
		{" 403 ", []string{host, key, "Sec-Fetch-Site: none"}},
	} {
		testkit.WantIn(t, ask(testkit.Must(net.Dial("tcp", local.Host)), "GET /oauth2/openid/argocd"+testkit.KeysPath, c.headers...), c.status)
	}
	testkit.WantIn(t, ask(testkit.Must(net.Dial("tcp", local.Host)), "GET http://other.example.com/", host, key), " 403 ")
}

func TestProxyRenewsARefusedTokenAndTriesAgain(t *testing.T) {
	w := testkit.NewWorld(t)
	service, ca := testkit.TLSServer(t, http.HandlerFunc(func(reply http.ResponseWriter, r *http.Request) {
		if _, err := w.Verify("argocd", strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")); err != nil {
			reply.WriteHeader(http.StatusUnauthorized)
		}
	}))
	r := start(t, w, "TARGETS=argocd", "TARGET_ARGOCD_URL="+service.URL, "TARGET_ARGOCD_CA_FILE="+testkit.Write(t, w.Home+"/service.pem", string(ca)), "TARGET_ARGOCD_PROXY_ADDR=127.0.0.1:0")
	targets, err := r.socket.Targets(t.Context())
	testkit.Check(t, err)
	host, key := strings.TrimPrefix(targets[0].URL, "http://"), r.token(t, "argocd")
	w.RotateKeys()
	var callers sync.WaitGroup
	for range 10 {
		callers.Go(func() {
			if reply := ask(testkit.Must(net.Dial("tcp", host)), "GET /", "Host: "+host, "Token: "+key); !strings.Contains(reply, " 200 ") {
				t.Errorf("got %s", reply)
			}
		})
	}
	if callers.Wait(); w.Exchanges("argocd") != 2 {
		t.Errorf("%d exchanges", w.Exchanges("argocd"))
	}
}
