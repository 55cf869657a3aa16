package bench_test

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/hubtest"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// The chart's memory limit in MiB, and the variable that it sets to match.
const (
	hubMemoryLimit = 128
	hubEnvironment = "GOMEMLIMIT=96MiB"
)

// A runningHub is the real binary, with the chart's setting for its memory.
type runningHub struct {
	*hubtest.Site
	process *harness.Process
	tls     *tls.Config
}

func startHub(b *testing.B, site *hubtest.Site) runningHub {
	return runningHub{site, harness.StartHub(b, site, hubEnvironment), site.Client().Transport.(*http.Transport).TLSClientConfig}
}

func (h runningHub) dial() (net.Conn, error) {
	return tls.Dial("tcp", strings.TrimPrefix(h.URL, "https://"), h.tls)
}

func tokenRequest(token, target string) string {
	return post("/token", "application/x-www-form-urlencoded", hubtest.Form(token, target).Encode())
}

// BenchmarkHubBesideVault has the hub and Vault's JWT login verify the same tokens, each once,
// and write an audit log to a file. Vault has it a little easier: it speaks plain HTTP and
// keeps its data in memory.
func BenchmarkHubBesideVault(b *testing.B) {
	var table report
	defer table.print(b, "The hub")
	for _, algorithm := range []jose.SignatureAlgorithm{jose.RS256, jose.ES256} {
		raceVault(b, &table, algorithm)
	}
}

func raceVault(b *testing.B, table *report, algorithm jose.SignatureAlgorithm) {
	const rounds, perRound, connections = 5, 2000, 16
	site := hubtest.NewSite(b, harness.FreeAddr(b))
	site.Jobs.UseAlgorithm(algorithm)
	tokens := make([]string, rounds*perRound)
	inParallel(runtime.NumCPU(), len(tokens), func(next func() (int, bool)) {
		for i, ok := next(); ok; i, ok = next() {
			tokens[i] = site.Jobs.Token(devissuer.PushJob().With("run_id", strconv.Itoa(i)), site.URL)
		}
	})
	hub, vault := startHub(b, site), harness.StartVault(b)
	defer hub.process.Kill()
	defer vault.Kill()
	vaultAudit := trustJobs(b, vault, site, algorithm)
	vaultsStart := processorTime(b, vault.Process)

	rate := func(dial func() (net.Conn, error), request func(token string) string) func() float64 {
		unused := tokens
		return func() float64 {
			requests := make([]string, perRound)
			for i := range requests {
				requests[i] = request(unused[i])
			}
			unused = unused[perRound:]
			start := time.Now()
			inParallel(connections, perRound, func(next func() (int, bool)) {
				if err := sendAll(dial, requests, next); err != nil {
					b.Error(err)
				}
			})
			return perRound / time.Since(start).Seconds()
		}
	}
	dialVault := func() (net.Conn, error) { return net.Dial("tcp", strings.TrimPrefix(vault.URL, "http://")) }
	rates := medians(rounds,
		rate(hub.dial, func(token string) string { return tokenRequest(token, "argocd") }),
		rate(dialVault, func(token string) string {
			return post("/v1/auth/jwt/login", "application/json", fmt.Sprintf(`{"role":"apply","jwt":%q}`, token))
		}))
	table.compare(fmt.Sprintf("Tokens a second, each for a new %s JWT", algorithm),
		rates[0], "Vault's JWT login", rates[1], atLeast(2))
	table.compare("Processor time for each, µs", processorTime(b, hub.process)/float64(len(tokens)),
		"Vault", (processorTime(b, vault.Process)-vaultsStart)/float64(len(tokens)), goal{})
	table.compare("Peak memory under that load, MiB",
		memory(b, hub.process, "VmHWM"), "Vault", memory(b, vault.Process, "VmHWM"), atMost(0.2))
	if audited := strings.Count(hub.process.Log(), `"msg":"granted"`); audited != len(tokens) {
		b.Errorf("the hub audited %d of %d tokens", audited, len(tokens))
	}
	if audited := strings.Count(harness.ReadFile(b, vaultAudit), `"token_type":"batch"`); audited < len(tokens) {
		b.Errorf("Vault audited %d of %d tokens", audited, len(tokens))
	}
}

// BenchmarkHubMemory takes the hub through a rush of new pods, and then to its limit of connections.
func BenchmarkHubMemory(b *testing.B) {
	var table report
	defer table.print(b, "The hub")
	site := hubtest.NewSite(b, harness.FreeAddr(b))
	running := startHub(b, site)
	hub, dialHub := running.process, running.dial
	table.state("Idle memory, MiB", memory(b, hub, "VmRSS"), goal{})

	// Each pod has its own token, TokenReview and connection.
	const pods, atOnce = 10_000, 200
	requests := make([]string, pods)
	for i := range requests {
		requests[i] = tokenRequest(site.PodToken(fmt.Sprint("runner-", i)), "kubernetes")
	}
	var failed atomic.Int64
	start := time.Now()
	inParallel(atOnce, pods, func(next func() (int, bool)) {
		for i, ok := next(); ok; i, ok = next() {
			if err := sendAll(dialHub, requests, upTo(i, i+1)); err != nil && failed.Add(1) == 1 {
				b.Log("the first pod to fail: ", err)
			}
		}
	})
	table.state("New pods a second, each with a handshake and a TokenReview", pods/time.Since(start).Seconds(), goal{})
	table.state("Pods that got no token", float64(failed.Load()), atMost(0))
	table.state("Peak memory after 10,000 pods, 200 at once, MiB", memory(b, hub, "VmHWM"), atMost(hubMemoryLimit))
	table.state("Exchanges for those pods", float64(site.Kanidm.Exchanges("kubernetes")), atMost(1))

	fillConnections(b, dialHub, requests)
	table.state("Peak memory with every connection taken, MiB", memory(b, hub, "VmHWM"), atMost(hubMemoryLimit))
}

// trustJobs gives Vault a role like the hub's grant, and returns the path of its audit log.
func trustJobs(b *testing.B, vault *harness.Vault, site *hubtest.Site, algorithm jose.SignatureAlgorithm) string {
	api, audit := vault.API(), filepath.Join(harness.TempDir(b), "audit.log")
	api.Call(b, "POST", "/v1/sys/auth/jwt", `{"type":"jwt"}`)
	api.Call(b, "POST", "/v1/auth/jwt/config", fmt.Sprintf(
		`{"oidc_discovery_url":%q,"oidc_discovery_ca_pem":%q,"jwt_supported_algs":[%q]}`, site.Jobs.URL, site.Jobs.CA, algorithm))
	api.Call(b, "POST", "/v1/auth/jwt/role/apply", fmt.Sprintf(`{"role_type":"jwt","user_claim":"sub","token_type":"batch","token_ttl":"15m",`+
		`"bound_audiences":[%q],"bound_claims":{"repository_id":"42","ref":"refs/heads/master","event_name":"push"}}`, site.URL))
	api.Call(b, "POST", "/v1/sys/audit/file", fmt.Sprintf(`{"type":"file","options":{"file_path":%q}}`, audit))
	return audit
}

// fillConnections has callers with a grant keep all their connections, while
// strangers fill the rest and stall in the middle of a form.
func fillConnections(b *testing.B, dial func() (net.Conn, error), requests []string) {
	const granted, strangers = 512, 400
	stalled := post("/token", "application/x-www-form-urlencoded", strings.Repeat("a", 30<<10))
	for i := range granted + strangers {
		conn := testkit.Must(dial())
		defer conn.Close()
		if i < granted {
			testkit.Check(b, send(conn, bufio.NewReader(conn), requests[i]))
		} else {
			_, _ = io.WriteString(conn, stalled[:[]int{1 << 10, 1 << 10, 1 << 10, len(stalled) - 1}[i%4]]) // The hub may have closed it.
		}
	}
	testkit.Check(b, sendAll(dial, requests, upTo(0, 1)))
}

func post(path, contentType, body string) string {
	return fmt.Sprintf("POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Type: %s\r\nContent-Length: %d\r\n\r\n%s", path, contentType, len(body), body)
}

// upTo hands out each number from first until end, once.
func upTo(first, end int) func() (int, bool) {
	var taken atomic.Int64
	return func() (int, bool) {
		i := first + int(taken.Add(1)) - 1
		return i, i < end
	}
}

func inParallel(workers, jobs int, work func(next func() (int, bool))) {
	var running sync.WaitGroup
	next := upTo(0, jobs)
	for range workers {
		running.Go(func() { work(next) })
	}
	running.Wait()
}

// sendAll sends the requests that next picks, on one connection.
func sendAll(dial func() (net.Conn, error), requests []string, next func() (int, bool)) error {
	conn, err := dial()
	if err != nil {
		return err
	}
	defer conn.Close()
	reader := bufio.NewReader(conn)
	for i, ok := next(); ok && err == nil; i, ok = next() {
		err = send(conn, reader, requests[i])
	}
	return err
}

func send(conn net.Conn, reader *bufio.Reader, request string) error {
	_, _ = io.WriteString(conn, request)
	reply, err := http.ReadResponse(reader, nil)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if reply.StatusCode != http.StatusOK {
		return errors.New(reply.Status + ": " + string(body))
	}
	return err
}
