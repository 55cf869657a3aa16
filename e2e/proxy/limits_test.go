package proxy_test

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// A pod is a broker under the manifests' memory limit, with a plain proxy, a TLS proxy and metrics.
type pod struct {
	*harness.Broker
	group           *harness.MemoryGroup
	plain, tls      door
	metrics, socket door
}

// A door is one of the broker's listeners.
type door struct {
	network, address, key string
	tls                   *tls.Config
}

// number reads a figure from a file of the checkout, so that the test holds what is shipped and stated.
func number(t *testing.T, path, pattern string) int {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(harness.ReadFile(t, harness.RepoPath(path)))
	if match == nil {
		t.Fatalf("%s has nothing like %s", path, pattern)
	}
	return testkit.Must(strconv.Atoi(strings.ReplaceAll(match[1], ",", "")))
}

func statedLimit(t *testing.T, row string) int {
	t.Helper()
	return number(t, "docs/proxy.md", `\| `+row+`[^|]*\| ([\d,]+)`)
}

// holdingService sends 64 KiB on each stream, so that every buffer on the way is used, and then keeps it open.
func holdingService(w http.ResponseWriter, r *http.Request) {
	event := strings.Repeat("a", 64<<10-1) + "\n"
	switch r.URL.Path {
	case "/watch":
		w.Header().Set("Content-Type", r.Header.Get("Content-Type"))
		fmt.Fprint(w, event)
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	case "/upgrade":
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n", event)
		_, _ = io.Copy(io.Discard, conn)
	}
}

func startPod(t *testing.T) *pod {
	const manifest = "deploy/component/sidecar.yaml"
	issuer := harness.StartIssuer(t)
	service, ca := testkit.TLSServer(t, http.HandlerFunc(holdingService))
	p := &pod{group: harness.NewMemoryGroup(t, number(t, manifest, `limits:\s+memory: (\d+)Mi`))}
	for _, d := range []*door{&p.plain, &p.tls, &p.metrics} {
		d.network, d.address = "tcp", harness.FreeAddr(t)
	}
	settings := fmt.Sprintf("install: true\nmetrics_addr: %s\ntargets:\n", p.metrics.address)
	for name, d := range map[string]door{"argocd": p.plain, "kubernetes": p.tls} {
		settings += fmt.Sprintf("  %s: {url: %q, ca_file: %q, proxy_addr: %q}\n", name, service.URL, harness.TempFile(t, "ca.pem", string(ca)), d.address)
	}
	p.Broker = p.group.StartBroker(t, settings, append(issuer.Site.Env(t, issuer.Grant(harness.Writer, "kubernetes", "argocd")),
		fmt.Sprintf("GOMEMLIMIT=%dMiB", number(t, manifest, `GOMEMLIMIT\s+value: (\d+)MiB`)))...)
	t.Cleanup(func() {
		t.Logf("peak memory: %d MiB", p.group.Peak())
		p.group.WantNoKill(t)
	})
	targets, err := p.Client().Targets(t.Context())
	testkit.Check(t, err)
	p.tls.tls = &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "127.0.0.1"}
	for _, target := range targets {
		p.tls.tls.RootCAs.AppendCertsFromPEM([]byte(testkit.Read(target.CAFile)))
	}
	p.plain.key, p.tls.key, p.socket = p.Token(t, "argocd"), p.Token(t, "kubernetes"), door{network: "unix", address: p.Dir + "/broker.sock"}
	return p
}

// dial returns a connection that lasts until the test ends.
func (d door) dial(t *testing.T) net.Conn {
	conn := testkit.Must(net.Dial(d.network, d.address))
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(2 * time.Minute))
	if d.tls != nil {
		return tls.Client(conn, d.tls)
	}
	return conn
}

func (d door) host() string {
	if d.network == "unix" {
		return "localhost"
	}
	return d.address
}

// get sends a request with the key on a new connection, and returns the status and the body's first line.
func (d door) get(t *testing.T, path, headers string) (net.Conn, string) {
	conn := d.dial(t)
	fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer %s\r\n%s\r\n", path, d.host(), d.key, headers)
	reader := bufio.NewReader(conn)
	reply, err := http.ReadResponse(reader, nil) //nolint:bodyclose // That would wait for the end of a watch.
	if err != nil {
		return conn, err.Error()
	}
	if reply.StatusCode == http.StatusSwitchingProtocols {
		reply.Body = io.NopCloser(reader)
		_, _ = conn.Write(make([]byte, 64<<10))
	}
	line, _ := bufio.NewReader(reply.Body).ReadString('\n')
	return conn, fmt.Sprintf("%s %.200s", reply.Status, line)
}

func (d door) want(t *testing.T, path, headers string, wanted ...string) net.Conn {
	t.Helper()
	conn, reply := d.get(t, path, headers)
	harness.WantIn(t, reply, wanted...)
	return conn
}

// A flood is what callers without the key send on so many connections, before they stall.
type flood struct {
	name        string
	connections int
	content     func(host string) string
}

func tinyHeaders(bytes int) string {
	var headers strings.Builder
	for i := int64(0); headers.Len() < bytes; i++ {
		headers.WriteString(strconv.FormatInt(i, 36) + ":\n")
	}
	return headers.String()
}

// unreadStreams is HTTP/2 that opens 900 streams, and leaves no room for their replies.
func unreadStreams(string) string {
	frames := []byte("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\x00\x00\x06\x04\x00\x00\x00\x00\x00\x00\x04\x00\x00\x00\x00")
	for id := 1; id < 1800; id += 2 {
		frames = append(frames, 0, 0, 3, 1, 5, 0, 0, byte(id>>8), byte(id), 0x82, 0x86, 0x84)
	}
	return string(frames)
}

var floods = []flood{
	{"900 KB of headers", 30, func(string) string { return "GET / HTTP/1.1\r\n" + tinyHeaders(900_000) }},
	{"headers within the limit", 300, func(string) string { return "GET / HTTP/1.1\r\n" + tinyHeaders(15_000) }},
	{"headers within a fair share", 300, func(string) string { return "GET / HTTP/1.1\r\n" + tinyHeaders(600) }},
	{"stalled POSTs", 2048, func(host string) string {
		return "POST / HTTP/1.1\r\nHost: " + host + "\r\nContent-Length: 1000\r\n\r\na"
	}},
	{"silence", 600, func(string) string { return "" }},
	{"unread streams", 150, unreadStreams},
}

// start returns once every connection is open. The flood ends with the test.
func (f flood) start(t *testing.T, d door) {
	var writers sync.WaitGroup
	t.Cleanup(writers.Wait)
	if d.tls != nil && strings.HasPrefix(f.content(""), "PRI") {
		d.tls = d.tls.Clone()
		d.tls.NextProtos = []string{"h2"}
	}
	content, conns := []byte(f.content(d.host())), make([]net.Conn, f.connections)
	for i := range conns {
		conns[i] = d.dial(t)
		// The worst comes when many connections are ready, and then send at once.
		if secure, ok := conns[i].(*tls.Conn); ok && i < 90 {
			if err := secure.Handshake(); errors.Is(err, os.ErrDeadlineExceeded) {
				t.Fatal("the broker has stopped answering")
			}
		}
	}
	for _, conn := range conns {
		writers.Go(func() { _, _ = conn.Write(content) })
	}
}

func TestCallersWithoutTheKeyDoNoHarm(t *testing.T) {
	p := startPod(t)
	established := p.plain.want(t, "/", "", "200 OK")
	for _, f := range floods {
		t.Run(f.name, func(t *testing.T) {
			f.start(t, p.plain)
			f.start(t, p.metrics)
			p.plain.want(t, "/", "Connection: close\r\n", "200 OK")
			p.socket.want(t, "/v1/tokens/argocd", "Connection: close\r\n", "200 OK")
		})
	}
	fmt.Fprintf(established, "GET / HTTP/1.0\r\nHost: %s\r\nToken: %s\r\n\r\n", p.plain.address, p.plain.key)
	reply, _ := io.ReadAll(established)
	harness.WantIn(t, string(reply), "200 OK")
	p.tls.want(t, "/", "", "200 OK")
	p.metrics.want(t, "/metrics", "", "200 OK")
}

// openStream opens one gRPC stream, and returns its status message if it is refused.
func openStream(t *testing.T, client *http.Client, d door) string {
	request := testkit.Must(http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+d.address+"/watch", strings.NewReader("\x00\x00\x00\x00\x00")))
	request.Header = http.Header{"Content-Type": {"application/grpc"}, "Token": {d.key}}
	reply, err := client.Do(request)
	testkit.Check(t, err)
	t.Cleanup(func() { _ = reply.Body.Close() })
	_, _ = bufio.NewReader(reply.Body).ReadString('\n')
	return reply.Header.Get("Grpc-Message")
}

func TestEveryLimitCanBeReachedAtOnce(t *testing.T) {
	requests, connections, callers := statedLimit(t, "Requests under way"), statedLimit(t, "Connections that have shown the key"), statedLimit(t, "Connections to the socket")
	tooMany := fmt.Sprintf("limit of %d requests", requests)
	// Each fills the limit of requests, and returns how many connections that took.
	for name, fill := range map[string]func(*testing.T, *pod) int{
		"watches": func(t *testing.T, p *pod) int {
			for range requests {
				p.tls.want(t, "/watch", "", "200 OK")
			}
			return requests
		},
		"upgrades": func(t *testing.T, p *pod) int {
			for range requests {
				p.tls.want(t, "/upgrade", "Connection: Upgrade\r\nUpgrade: websocket\r\n", "101 ")
			}
			return requests
		},
		"HTTP/2 streams": func(t *testing.T, p *pod) int {
			transport := &http.Transport{Protocols: new(http.Protocols)}
			transport.Protocols.SetUnencryptedHTTP2(true)
			for range requests {
				if refusal := openStream(t, &http.Client{Transport: transport}, p.plain); refusal != "" {
					t.Fatal(refusal)
				}
			}
			harness.WantIn(t, openStream(t, &http.Client{Transport: transport}, p.plain), tooMany)
			return 1
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := startPod(t)
			padding := func(row string, over int) string {
				return "X: " + strings.Repeat("a", statedLimit(t, row)<<10+over) + "\r\n"
			}
			for row, d := range map[string]door{"Headers to a proxy": p.plain, "Headers to the socket": p.socket, "Headers to `metrics_addr`": p.metrics} {
				d.want(t, "/healthz", padding(row, -200)+"Connection: close\r\n", "200 OK")
				d.want(t, "/healthz", padding(row, 8<<10), "431 ")
			}

			for range connections - fill(t, p) {
				p.tls.want(t, "/", "", "503 ", tooMany)
			}
			p.plain.want(t, "/", "", "503 ", fmt.Sprintf("limit of %d connections", connections))
			for range callers {
				p.socket.want(t, "/v1/tokens/argocd", "", "200 OK")
			}
			p.socket.want(t, "/healthz", "", "503 ", fmt.Sprintf("limit of %d connections", callers))

			// The callers without the key come on top of that.
			for _, f := range []flood{floods[5], floods[1]} {
				f.start(t, p.tls)
				f.connections /= 3
				f.start(t, p.metrics)
			}
			p.plain.want(t, "/", "", "503 ", "limit of")
			p.metrics.want(t, "/healthz", "", "200 OK")
		})
	}
}
