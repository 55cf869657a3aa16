package sidecar_test

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func TestWhatTheSocketAndTheFileGive(t *testing.T) {
	const key, jwt = "tbk_", "eyJ"
	for _, c := range []struct {
		target, proxyAddr, want string
		hasProxy                bool
	}{
		{"argocd", "", jwt, true}, {"argocd", "127.0.0.1:0", key, true}, {"argocd", "none", jwt, false},
		{"forgejo", "", key, true}, {"forgejo", "127.0.0.1:0", key, true}, {"forgejo", "none", staticToken, false},
		{"kubernetes", "", jwt, false}, {"kubernetes", "127.0.0.1:0", key, true},
	} {
		t.Run(c.target+" "+c.proxyAddr, func(t *testing.T) {
			const service = "https://service.example.com"
			w, prefix := testkit.NewWorld(t), "TARGET_"+strings.ToUpper(c.target)
			settings := []string{"TARGETS=" + c.target, prefix + "_URL=" + service}
			if c.target == "forgejo" {
				settings = forgeSettings(t, w, service)
			}
			r := start(t, w, append(settings, prefix+"_PROXY_ADDR="+c.proxyAddr)...)
			described := testkit.Must(r.socket.Target(t.Context(), c.target))
			token := r.token(t, c.target)
			if !strings.HasPrefix(token, c.want) || testkit.Read(described.TokenFile) != token {
				t.Errorf("the socket gives %.8s, and the file %.8s", token, testkit.Read(described.TokenFile))
			}
			// The address that goes with the token is the one that takes it.
			if c.want == key && (!strings.HasSuffix(described.URL, "//"+described.Proxy) || described.Upstream != service) ||
				c.want != key && (described.URL != service || described.Upstream != "") {
				t.Errorf("got %+v", described)
			}
			got, err := r.socket.Key(t.Context(), c.target)
			if strings.HasPrefix(got, key) != c.hasProxy || (err == nil) != c.hasProxy || (described.Proxy != "") != c.hasProxy {
				t.Errorf("got the key %q, %v, and the proxy %q", got, err, described.Proxy)
			}
		})
	}
}

func TestAKanidmAPITokenIsNeverHandedOut(t *testing.T) {
	for name, settings := range map[string][]string{
		"no url":  nil,
		"default": {"TARGET_GATEWAY_URL=https://gateway.example.com"},
		"none":    {"TARGET_GATEWAY_URL=https://gateway.example.com", "TARGET_GATEWAY_PROXY_ADDR=none"},
	} {
		t.Run(name, func(t *testing.T) {
			w := testkit.NewWorld(t)
			r := start(t, w, append(settings, "TARGETS=gateway", "TARGET_GATEWAY_STATIC_TOKEN_FILE="+w.TokenFile)...)
			seen := testkit.Read(w.Dir + "/tokens/gateway")
			for _, route := range []string{"tokens", "keys", "exec-credential"} {
				seen += ask(r.dial(), "GET /v1/"+route+"/gateway")
			}
			if strings.Contains(seen, w.APIToken) || strings.Contains(seen, "tbk_") != (name == "default") {
				t.Errorf("got %s", seen)
			}
		})
	}
}

func TestARivalLoginIsRefusedWithItsCure(t *testing.T) {
	w := testkit.NewWorld(t)
	service, ca := testkit.TLSServer(t, testkit.Reply(http.StatusOK, "reached"))
	r := start(t, w, "TARGETS=argocd", "TARGET_ARGOCD_URL="+service.URL,
		"TARGET_ARGOCD_CA_FILE="+testkit.Write(t, w.Home+"/service.pem", string(ca)))
	argocd, key := r.target(t, "argocd")
	earlier := r.token(t, "argocd")
	_, err := r.socket.Doctor(t.Context()) // It renews.
	testkit.Check(t, err)
	for token, want := range map[string]string{
		key: "reached", earlier: "reached", r.token(t, "argocd"): "reached",
		"the-person's": "remove that password or token", "tbk_old": "tokenbroker env", "": "key is missing",
	} {
		testkit.WantIn(t, ask(testkit.Must(net.Dial("tcp", argocd.Proxy)), "GET /", "Host: "+argocd.Proxy, "Token: "+token), want)
	}
}

func TestGitTunnelLeadsToTheForgeAlone(t *testing.T) {
	w := testkit.NewWorld(t)
	service, ca := testkit.TLSServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		fmt.Fprintf(w, "[%s %v]", r.URL.Path, password == staticToken)
	}))
	r := start(t, w, append(forgeSettings(t, w, service.URL+"/git"), "TARGET_FORGEJO_CA_FILE="+testkit.Write(t, w.Home+"/ca", string(ca)))...)
	forge, key := r.target(t, "forgejo")
	host := strings.TrimPrefix(service.URL, "https://")
	connect := func(host, password string) (net.Conn, string) {
		conn, reply := testkit.Must(net.Dial("tcp", forge.Proxy)), make([]byte, 1024)
		t.Cleanup(func() { _ = conn.Close() })
		login := base64.StdEncoding.EncodeToString([]byte("a:" + password))
		fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\nProxy-Authorization: Basic %s\r\n\r\n", host, login)
		n, _ := io.ReadAtLeast(conn, reply, len("HTTP/1.1 200"))
		return conn, string(reply[:n])
	}
	_, reply := connect(host, key+"x")
	testkit.WantIn(t, reply, " 407 ")
	_, reply = connect("127.0.0.1:1", key)
	testkit.WantIn(t, reply, " 403 ")
	for request, want := range map[string]string{
		"GET /git/a/b": "[/git/a/b true]", "GET /other": " 404 ", "GET /gitx": " 400 ", "GET /git/../other": " 400 ",
		"GET /git/a?sudo=bob": " 403 ", "CONNECT 127.0.0.1:1": " 404 ",
	} {
		conn, _ := connect(host, key)
		testkit.WantIn(t, ask(tls.Client(conn, trusting(forge.GitCAFile, "127.0.0.1")), request, "Authorization: token anns"), want)
	}
	connect(host, key) // The broker stops although this tunnel is open.
}
