package proxy

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func TestRequestArrivesAsSent(t *testing.T) {
	r := newRig(t, "generic", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "[%s %s]", r.RequestURI, r.Header.Get("Origin"))
	})
	for _, target := range []string{"/?a=1;b=2&q=100%&z=1", "/?", "/a?b=%2f&b=+&&c", "//a/./b/", "/a%2fb;c=d/@e:f", "/%E2%82%AC?€"} {
		testkit.WantIn(t, r.send("GET "+target), "[/base"+target+" ]")
	}
	testkit.WantIn(t, r.send("GET /a%2Fb|c"), "[/base/a%2Fb%7Cc ]")
	testkit.WantIn(t, r.send("GET /", "Origin: "+r.URL()), "[/base/ https://"+r.upstream.Host+"]")
}

func TestAddressesInHeadersLeadToTheProxy(t *testing.T) {
	p := &call{
		caller: Caller{URL: "https://hub/proxy/a"},
		Proxy:  &Proxy{upstream: testkit.Must(url.Parse("https://git.example.com/base"))},
	}
	asked := testkit.Must(url.Parse("https://git.example.com/base/repos?page=1"))
	for _, c := range []struct{ name, sent, want string }{
		{"Location", "https://git.example.com/base/b?x=1;y=100%#part", "https://hub/proxy/a/b?x=1;y=100%#part"},
		{"Location", "https://GIT.example.com:443/base/a%2Fb", "https://hub/proxy/a/a%2Fb"},
		{"Location", "//git.example.com/base", "https://hub/proxy/a"},
		{"Location", "other#part", "https://hub/proxy/a/other#part"},
		{"Location", "#part", "https://hub/proxy/a/repos?page=1#part"},
		{"Location", "/login#part", "https://git.example.com/login#part"},
		{"Location", "https://git.example.com:8443/base/b", "https://git.example.com:8443/base/b"},
		{"Location", "http://git.example.com/base/b", "http://git.example.com/base/b"},
		{"Location", "https://bucket.example.com/base/repos?signature=1", "https://bucket.example.com/base/repos?signature=1"},
		{"Content-Location", "/base/b", "https://hub/proxy/a/b"},
		{
			"Link", `<https://git.example.com/base/repos?page=2,3>; rel="next"; title="<a>, \"<b>", </base/last>; rel=last, <https://docs.example.com/>; rel=help`,
			`<https://hub/proxy/a/repos?page=2,3>; rel="next"; title="<a>, \"<b>", <https://hub/proxy/a/last>; rel=last, <https://docs.example.com/>; rel=help`,
		},
		{"Link", `<https://public.example.com/base/repos?page=2>; rel="next"`, `<https://hub/proxy/a/repos?page=2>; rel="next"`},
	} {
		header := http.Header{c.name: {c.sent}}
		if p.localizeHeader(header, asked); header.Get(c.name) != c.want {
			t.Errorf("%s: %s\n got %s\nwant %s", c.name, c.sent, header.Get(c.name), c.want)
		}
	}
}

// The second proxy stands as the hub does: under a path, with its own key.
func TestLFSThroughTwoProxies(t *testing.T) {
	inner := newRig(t, "forgejo", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/vnd.git-lfs+json")
		fmt.Fprintf(w, `{"transfer":"basic","objects":[{"oid":"1","size":12345678901234567890,"actions":{
			"upload":{"href":"https://public.example.com/a/b.git/info/lfs/objects/1","header":{"Authorization":%q,"Accept":"any"}},
			"verify":{"href":"https://%s/base/a/b.git/info/lfs/verify"},
			"download":{"href":"https://bucket.example.com/1?a=1&b=2"}}},{"oid":"2","error":{"code":404}}]}`, r.Header.Get("Authorization"), r.Host)
	})
	inner.current.Store(new("known-only-to-the-hub"))
	hub := httptest.NewServer(http.StripPrefix("/proxy/forgejo", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		inner.Forward(w, r, inner.caller("http://"+r.Host+"/proxy/forgejo"))
	})))
	defer hub.Close()
	r := newRig(t, "forgejo", ok, func(spec *target.Spec) { spec.URL = hub.URL + "/proxy/forgejo" })

	_, reply, _ := r.open("POST /a/b.git/info/lfs/objects/batch\n{}", "Authorization: "+basic("git", key))
	defer reply.Body.Close()
	body, _ := io.ReadAll(reply.Body)
	var want bytes.Buffer
	testkit.Check(t, json.Compact(&want, fmt.Appendf(nil, `{"transfer":"basic","objects":[
		{"oid":"1","size":12345678901234567890,"actions":{
		"download":{"href":"https://bucket.example.com/1?a=1&b=2"},
		"upload":{"href":"%[2]s/a/b.git/info/lfs/objects/1","header":{"Accept":"any","Authorization":%[1]q}},
		"verify":{"href":"%[2]s/a/b.git/info/lfs/verify","header":{"Authorization":%[1]q}}}},
		{"oid":"2","error":{"code":404}}]}`, basic("git", key), r.URL())))
	if got := strings.ReplaceAll(string(body), `\u0026`, "&"); got != want.String() {
		t.Errorf("got  %s\nwant %s", got, &want)
	}
}

func TestEarlyRefusalOfAnUploadArrives(t *testing.T) {
	r := newRig(t, "generic", func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		fmt.Fprint(conn, "HTTP/1.1 413 Too Large\r\nContent-Length: 8\r\nConnection: close\r\n\r\ntoo much")
		_ = conn.Close()
	})
	upload := make([]byte, 2<<20)
	for _, expect := range []string{"Expect: 100-continue\r\n", ""} {
		for range 30 {
			conn := testkit.Must(net.Dial("tcp", r.local.Host))
			_ = conn.SetDeadline(time.Now().Add(time.Minute))
			fmt.Fprintf(conn, "PUT / HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n%s\r\n", key, len(upload), expect)
			go func() { _, _ = conn.Write(upload) }()
			var reply []byte
			for buffer, n, err := make([]byte, 1024), 0, error(nil); err == nil && !bytes.HasSuffix(reply, []byte("too much")); {
				n, err = conn.Read(buffer)
				reply = append(reply, buffer[:n]...)
			}
			_ = conn.Close()
			testkit.WantIn(t, string(reply), "HTTP/1.1 413 ", "too much")
		}
	}
}

func TestRefusedRequestWithoutABodyIsSentOnceMore(t *testing.T) {
	const renewed = "the-renewed-credential-0123"
	r := newRig(t, "generic", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if r.Header.Get("Authorization") != "Bearer "+renewed || r.URL.Path == "/base/never" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprint(w, r.Header.Get("Authorization"))
	})
	for _, c := range []struct {
		request, next, status string
		calls                 int32
	}{
		{"GET /", renewed, "200", 2}, {"DELETE /", renewed, "200", 2}, {"GET /never", renewed, "401", 2},
		{"POST /\nbody", renewed, "401", 1}, {"GET /", secret, "401", 1},
	} {
		r.calls.Store(0)
		r.current.Store(nil)
		r.next.Store(&c.next)
		if reply := r.send(c.request); !strings.HasPrefix(reply, c.status) || !strings.HasSuffix(reply, "*****") || r.calls.Load() != c.calls {
			t.Errorf("%+v: %d calls, and the client got %s", c, r.calls.Load(), reply)
		}
	}
}

func TestLargeTokenIsNamedAsTheCauseOf431(t *testing.T) {
	r := newRig(t, "generic", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusRequestHeaderFieldsTooLarge) })
	if reply := r.send("GET /"); !strings.HasPrefix(reply, "431") || strings.Contains(reply, "token") {
		t.Errorf("a short token got the blame: %s", reply)
	}
	r.current.Store(new(strings.Repeat("a", 9000)))
	for _, contentType := range []string{"text/plain", "application/grpc"} {
		reply, request := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil)
		request.Header = http.Header{"Authorization": {"Bearer " + key}, "Content-Type": {contentType}}
		r.ServeHTTP(reply, request)
		testkit.WantIn(t, reply.Body.String()+reply.Header().Get("Grpc-Message"), "the token has 9000 bytes", "groups_name")
	}
}
