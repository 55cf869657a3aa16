package proxy

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const key, secret = "tbk_key", "the-credential-0123456789"

// A rig is a proxy in front of a TLS server, at the prefix /base. It is also the proxy's host and its Tokens.
type rig struct {
	*Proxy
	local             *url.URL
	t                 *testing.T
	calls, rejections atomic.Int32
	failure           atomic.Pointer[fault.Error]
	// current, if set, takes the place of secret, and next follows a refused credential.
	current, next atomic.Pointer[string]
	// onReply, if set, is the caller's OnReply.
	onReply func(int, *fault.Error)
}

func (r *rig) Token(context.Context, string) (exchange.Token, error) {
	if failure := r.failure.Load(); failure != nil {
		return exchange.Token{}, failure
	}
	return exchange.Token{Value: exchange.NewSecret(*cmp.Or(r.current.Load(), new(secret)))}, nil
}

func (r *rig) Rejected(string, exchange.Token) { r.rejections.Add(1) }

func (r *rig) Replacement(ctx context.Context, id string, _ exchange.Token) (exchange.Token, error) {
	r.current.Store(r.next.Load())
	return r.Token(ctx, id)
}

// Close drops the idle connections, whose goroutines would outlast a test.
func (p *Proxy) Close() {
	p.http1.CloseIdleConnections()
	p.http2.CloseIdleConnections()
}

func (r *rig) caller(base string) Caller {
	if r.onReply != nil {
		return Caller{URL: base, Tokens: r, OnReply: r.onReply}
	}
	return Caller{URL: base, Tokens: r, OnReply: func(int, *fault.Error) {}}
}

func (r *rig) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if r.provider.Key(request) != key {
		r.Refuse(w, request, fault.New(InvalidKey, "the proxy's key is missing or wrong", ""))
		return
	}
	r.Forward(w, request, r.caller(r.URL()))
}

var noLog = slog.New(slog.DiscardHandler)

func newRig(t *testing.T, provider string, upstream http.HandlerFunc, changes ...func(*target.Spec)) *rig {
	r := &rig{t: t}
	server, ca := testkit.TLSServer(t, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.calls.Add(1)
		upstream(w, request)
	}))
	spec := target.Spec{Name: provider, Service: target.Service{Provider: provider, URL: server.URL + "/base", CA: string(ca)}}
	for _, change := range changes {
		change(&spec)
	}
	r.Proxy = testkit.Must(New(spec, noLog))
	front := httptest.NewUnstartedServer(r)
	r.local = &url.URL{Scheme: "http", Host: front.Listener.Addr().String()}
	front.Config.Protocols = new(http.Protocols)
	front.Config.Protocols.SetHTTP1(true)
	front.Config.Protocols.SetUnencryptedHTTP2(true)
	front.Config.DisableGeneralOptionsHandler = true
	front.Start()
	t.Cleanup(func() {
		front.CloseClientConnections()
		front.Close()
		r.Close()
	})
	return r
}

func (r *rig) URL() string { return r.local.String() }

// open writes a request by hand, since net/http would mend or refuse the bad ones.
// A header replaces the default of its name.
func (r *rig) open(request string, headers ...string) (net.Conn, *http.Response, *bufio.Reader) {
	r.t.Helper()
	for _, standard := range []string{"Host: " + r.local.Host, "Authorization: Bearer " + key} {
		name, _, _ := strings.Cut(standard, " ")
		if !slices.ContainsFunc(headers, func(h string) bool { return strings.HasPrefix(h, name) }) {
			headers = append(headers, standard)
		}
	}
	conn := testkit.Must(net.Dial("tcp", r.local.Host))
	r.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	line, body, _ := strings.Cut(request, "\n")
	fmt.Fprintf(conn, "%s HTTP/1.1\r\nContent-Length: %d\r\n%s\r\n\r\n%s", line, len(body), strings.Join(headers, "\r\n"), body)
	reader := bufio.NewReader(conn)
	reply, err := http.ReadResponse(reader, nil)
	testkit.Check(r.t, err)
	return conn, reply, reader
}

// send returns the status line, headers, body and trailers as text.
func (r *rig) send(request string, headers ...string) string {
	r.t.Helper()
	_, reply, _ := r.open(request, headers...)
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	testkit.Check(r.t, err)
	var out strings.Builder
	_, _ = reply.Header.Write(&out), reply.Trailer.Write(&out)
	return reply.Status + "\n" + out.String() + string(body)
}

func ok(http.ResponseWriter, *http.Request) {}

func basic(user, password string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
}

func TestGuards(t *testing.T) {
	r := newRig(t, "generic", ok)
	for name, c := range map[string]struct{ request, header, status string }{
		"no key":             {"GET /", "Authorization: ", "401"},
		"wrong key":          {"GET /", "Authorization: Bearer tbk_kez", "401"},
		"part of the key":    {"GET /", "Authorization: Bearer tbk_", "401"},
		"the credential":     {"GET /", "Authorization: Bearer " + secret, "401"},
		"impersonation":      {"GET /", "impersonate-group: system:masters", "403"},
		"sudo":               {"GET /", "sudo: bob", "403"},
		"CONNECT":            {"CONNECT " + r.local.Host, "", "405"},
		"TRACE":              {"TRACE /", "", "405"},
		"trace":              {"trace /", "", "405"},
		"asterisk":           {"OPTIONS *", "", "400"},
		"climb":              {"GET /a/../../admin", "", "400"},
		"encoded climb":      {"GET /%2e%2E/admin", "", "400"},
		"twice encoded":      {"GET /%252e%252e%252fadmin", "", "400"},
		"backslash":          {"GET /..%5cadmin", "", "400"},
		"climb with a ;part": {"GET /..;x/admin", "", "400"},
	} {
		if reply := r.send(c.request, cmp.Or(c.header, "X-Case: "+name)); !strings.HasPrefix(reply, c.status) || !strings.Contains(reply, "tokenbroker: ") {
			t.Errorf("%s: got %s", name, reply)
		}
	}
	if n := r.calls.Load(); n != 0 {
		t.Errorf("%d refused requests reached the upstream", n)
	}
	testkit.WantIn(t, r.send("GET /compare/a...b/..c", "Host: localhost:"+r.local.Port()), "200 OK")
}

func TestAForgeIsNeverAskedToActAsAnotherUser(t *testing.T) {
	r := newRig(t, "forgejo", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "[sudo=%s name=%s]", r.FormValue("sudo"), r.FormValue("name"))
	})
	const form, upload = "Content-Type: application/x-www-form-urlencoded", "Content-Type: multipart/form-data; boundary=b"
	field := func(name, value string) string {
		return "--b\r\nContent-Disposition: form-data; name=" + name + "\r\n\r\n" + value + "\r\n"
	}
	for _, c := range []struct{ request, header, want string }{
		{"GET /api/v1/user", "Sudo: bob", "403"},
		{"GET /api/v1/user?sudo=bob", form, "403"},
		{"GET /api/v1/user?a=1;%73udo=bob", form, "403"},
		{"GET /api/v1/user?token=anns", form, "403"},
		{"GET /api/v1/user?access_token=anns", form, "403"},
		{"POST /api/v1/user/repos\nname=a&sudo=bob", form, "403"},
		{"POST /api/v1/user/repos\nname=" + strings.Repeat("a", maxKeptBody), form, "too long to check"},
		{"GET /api/v1/user?name=sudo&pseudo=1", form, "[sudo= name=sudo]"},
		{"POST /api/v1/user/repos\nname=a", form, "[sudo= name=a]"},
		{"POST /api/v1/a\n" + field("sudo", "bob") + field("name", "a") + "--b--", upload, "[sudo= name=a]"},
	} {
		if reply := r.send(c.request, c.header); !strings.Contains(reply, c.want) {
			t.Errorf("%.60q: got %s", c.request, reply)
		}
	}
	if n := r.calls.Load(); n != 3 {
		t.Errorf("%d requests reached the forge", n)
	}
}

func TestTheHostHearsOfEachReplyFirst(t *testing.T) {
	r := newRig(t, "generic", testkit.Reply(http.StatusCreated, "made"))
	heard := make(chan string, 10)
	r.onReply = func(status int, cause *fault.Error) { heard <- fmt.Sprint(status, cause != nil) }
	for _, c := range []struct{ request, heard, reply string }{
		{"GET /", "201 false", "made"}, {"TRACE /", "405 true", "405"},
	} {
		reply := r.send(c.request)
		if !strings.Contains(reply, c.reply) || len(heard) != 1 || <-heard != c.heard || strings.Contains(reply, notSentHeader) {
			t.Errorf("%+v: got %s", c, reply)
		}
	}
}

func TestKeyIsReplacedByTheCredential(t *testing.T) {
	for _, c := range []struct{ provider, path, sent, name, want string }{
		{"generic", "/a%2Fb?q=1", "Connection: Authorization", "Authorization", "Bearer " + secret},
		{"generic", "/", "Cookie: session=1", "Cookie", ""},
		{"argocd", "/", "Token: " + key, "Token", secret},
		{"argocd", "/", "Token: ", "Token", secret},
		{"argocd", "/", "Token: " + key, "Authorization", "Bearer " + secret},
		{"forgejo", "/api/v1/user", "Authorization: token " + key, "Authorization", "token " + secret},
		{"forgejo", "/a/b.git/info/refs", "Authorization: " + basic("git", key), "Authorization", basic("tokenbroker", secret)},
		{"forgejo", "/a/b.git/info/refs", "Authorization: " + basic(key, ""), "Authorization", basic("tokenbroker", secret)},
		{"forgejo", "/api/v1/users/a/tokens", "Authorization: " + basic("git", key), "Authorization", "token " + secret},
	} {
		r := newRig(t, c.provider, func(_ http.ResponseWriter, got *http.Request) {
			if got.Header.Get(c.name) != c.want || got.RequestURI != "/base"+c.path || strings.Contains(fmt.Sprint(got.Header), key) {
				t.Errorf("%+v: the upstream got %s with %v", c, got.RequestURI, got.Header)
			}
		})
		testkit.WantIn(t, r.send("GET "+c.path, c.sent), "200 OK")
	}
}

func TestRedirectsAreNotFollowed(t *testing.T) {
	elsewhere := newRig(t, "generic", ok)
	r := newRig(t, "generic", func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, r.FormValue("to"), http.StatusTemporaryRedirect)
	}, func(spec *target.Spec) { spec.CA += elsewhere.spec.CA })
	for to, want := range map[string]string{
		elsewhere.upstream.String(): elsewhere.upstream.String(),
		"/base/next":                r.URL() + "/next",
		"/basement":                 r.upstream.String() + "ment",
	} {
		testkit.WantIn(t, r.send("GET /?to="+to), "307", "Location: "+want+"\r\n")
	}
	if r.calls.Load() != 3 || elsewhere.calls.Load() != 0 {
		t.Error("a redirect was followed")
	}
}

func TestRefusedRequestIsReportedAndNotReplayed(t *testing.T) {
	r := newRig(t, "argocd", func(w http.ResponseWriter, request *http.Request) {
		w.Header().Set("Content-Type", request.Header.Get("Content-Type"))
		switch path.Base(request.URL.Path) {
		case "rest":
			w.WriteHeader(http.StatusUnauthorized)
		case "early":
			w.Header().Set("Grpc-Status", "16")
		case "late":
			_ = http.NewResponseController(w).Flush()
			w.Header().Set(http.TrailerPrefix+"Grpc-Status", "16")
		case "framed":
			fmt.Fprint(w, "\x80\x00\x00\x00\x11grpc-status: 16\r\n")
		default:
			w.WriteHeader(http.StatusForbidden)
		}
	})
	testkit.WantIn(t, r.send("POST /rest\nbody"), "401")
	testkit.WantIn(t, r.send("POST /early\nbody", "Content-Type: application/grpc-web"), "Grpc-Status: 16")
	testkit.WantIn(t, r.send("POST /late\nbody", "Content-Type: application/grpc"), "Grpc-Status: 16")
	testkit.WantIn(t, r.send("POST /forbidden\nbody"), "403")
	testkit.WantIn(t, r.send("POST /framed\nbody", "Content-Type: application/grpc-web"), "grpc-status: 16")
	if r.calls.Load() != 5 || r.rejections.Load() != 4 {
		t.Errorf("%d calls and %d rejections", r.calls.Load(), r.rejections.Load())
	}
}

func TestTrailersAreInspectedInEveryKindOfReply(t *testing.T) {
	for _, contentType := range []string{"application/grpc", "application/grpc-web+proto", "application/json", "application/octet-stream"} {
		r := newRig(t, "argocd", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", contentType)
			_ = http.NewResponseController(w).Flush()
			w.Header().Set(http.TrailerPrefix+"Grpc-Status", "16")
			w.Header().Set(http.TrailerPrefix+"Grpc-Message", "refused "+secret)
		})
		reply := r.send("POST /\nbody", "Content-Type: "+contentType)
		if !strings.Contains(reply, "Grpc-Message: refused ") || strings.Contains(reply, secret) || r.rejections.Load() != 1 {
			t.Errorf("%s: %d rejections, and the client got %s", contentType, r.rejections.Load(), reply)
		}
	}
}

func TestFailuresComeInTheCallersProtocol(t *testing.T) {
	const line = "no luck (hint: mend it)"
	for _, c := range []struct {
		provider, request, contentType string
		code                           fault.Code
		want                           []string
	}{
		{"generic", "GET /", "", fault.IssuerUnavailable, []string{"503", `"error":"issuer_unavailable"`, line}},
		{"kubernetes", "GET /api", "", fault.CredentialRejected, []string{"502", `"kind":"Status"`, line, `Warning: 299 - "tokenbroker: `}},
		{"forgejo", "GET /a.git/info/refs", "", fault.CredentialRejected, []string{"502", "text/plain", line}},
		{"forgejo", "GET /api/v1/user", "", fault.CredentialRejected, []string{"502", `"message":"tokenbroker: `}},
		{"argocd", "POST /s/m", "application/grpc-web+proto", fault.AccessDenied, []string{"200", "Grpc-Status: 7", "no luck"}},
	} {
		r := newRig(t, c.provider, ok)
		r.failure.Store(&fault.Error{Code: c.code, Message: "no luck", Hint: "mend it"})
		testkit.WantIn(t, r.send(c.request, "Content-Type: "+c.contentType), c.want...)
	}
}

func TestUpstreamCertificateIsVerified(t *testing.T) {
	r := newRig(t, "generic", ok, func(spec *target.Spec) { spec.CA = "" })
	testkit.WantIn(t, r.send("GET /"), "502", "not trusted", "ca_file")
	if r.calls.Load() != 0 {
		t.Error("the credential went to an untrusted server")
	}
}

func TestEchoedCredentialIsMasked(t *testing.T) {
	r := newRig(t, "forgejo", func(w http.ResponseWriter, r *http.Request) {
		sent := r.Header.Get("Authorization")
		w.Header().Set("X-Echo", sent)
		w.Header().Set("Set-Cookie", "session=1")
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Content-Encoding", "gzip")
		packed := gzip.NewWriter(w)
		fmt.Fprintf(packed, "you sent %s.", sent)
		_ = packed.Close()
	})
	for _, authorization := range []string{"token " + key, basic("git", key)} {
		reply := r.send("GET /", "Authorization: "+authorization, "Accept-Encoding: gzip")
		testkit.WantIn(t, reply, "you sent ", "****")
		if strings.Contains(reply, secret) || strings.Contains(reply, basic("tokenbroker", secret)[6:40]) || strings.Contains(reply, "Cookie") {
			t.Errorf("got %s", reply)
		}
	}
}

func TestStreamsAreNotHeldBack(t *testing.T) {
	r := newRig(t, "generic", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintln(w, "event")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	conn, reply, _ := r.open("GET /?watch=true")
	defer reply.Body.Close()
	defer conn.Close()
	if line, err := bufio.NewReader(reply.Body).ReadString('\n'); line != "event\n" {
		t.Errorf("got %q, %v", line, err)
	}
}

func TestUpgrade(t *testing.T) {
	r := newRig(t, "kubernetes", func(w http.ResponseWriter, r *http.Request) {
		conn, buffered, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", r.Header.Get("Upgrade"))
		line, _ := buffered.ReadString('\n')
		fmt.Fprint(conn, strings.ToUpper(line))
	})
	conn, reply, reader := r.open("POST /exec", "Connection: Upgrade", "Upgrade: SPDY/3.1")
	defer reply.Body.Close()
	fmt.Fprintln(conn, "hello")
	if line, err := reader.ReadString('\n'); reply.StatusCode != http.StatusSwitchingProtocols || line != "HELLO\n" {
		t.Errorf("got %s and %q, %v", reply.Status, line, err)
	}
}
