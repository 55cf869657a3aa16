// Package bench_test measures the real binary beside its peers. It needs Linux.
package bench_test

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func TestMain(m *testing.M) { harness.Main(m) }

type bench struct {
	*testing.B
	report
	issuer  *harness.Issuer
	vault   *harness.Vault
	env     []string
	targets []string
}

func BenchmarkAll(b *testing.B) {
	s := &bench{B: b, issuer: harness.StartIssuer(b), vault: harness.StartVault(b)}
	for n := range 100 {
		s.targets = append(s.targets, fmt.Sprint("t", n))
	}
	s.env = s.issuer.Site.Env(b, s.issuer.Grant(harness.Writer, s.targets...))
	s.serving()
	s.starting()
	s.scaling()
	s.proxying()
	s.reconciling()
	s.print(b, "tokenbroker")
}

// start serves some targets, and waits for a route.
func (s *bench) start(targets int, route string, env ...string) launch {
	dir := harness.TempDir(s.B)
	serve := harness.Command{Path: harness.Tokenbroker(s.B), Args: []string{"serve", "--dir", dir}, Env: s.env}.
		WithEnv("TOKENBROKER_TARGETS=" + strings.Join(s.targets[:targets], ",")).WithEnv(env...)
	return launched(s.B, serve, get("unix", dir+"/broker.sock", route))
}

const firstToken, ready = "/v1/tokens/t0", "/readyz?wait=true"

func (s *bench) serving() {
	broker, vault, bare := s.start(3, firstToken), startVaultProxy(s.B, s.vault), harness.TempDir(s.B)+"/bare.sock"
	defer broker.Kill()
	defer vault.Kill()
	dir := filepath.Dir(broker.address)
	token, err := client.Client{Dir: dir}.Token(s.Context(), "t0", 0)
	testkit.Check(s.B, err)
	reply, _ := json.Marshal(token)
	startBareServer(s.B, bare, string(reply))

	rates := medians(7, broker.rate(s.B), vault.rate(s.B), get("unix", bare, firstToken).rate(s.B))
	s.compare("Cached tokens a second", rates[0], "Vault Proxy", rates[1], atLeast(1.8))
	s.compare("Cached tokens a second", rates[0], "bare handler", rates[2], goal{})
	s.state("Peak memory under that load, MiB", memory(s.B, broker.Process, "VmHWM"), goal{})

	// The arguments are those in the generated kubeconfig.
	plugins := []func() float64{
		wholeProcess(s.B, harness.Command{Path: harness.Tokenbroker(s.B), Args: []string{"exec-credential", "t0", "--dir", dir, "--socket-only"}}),
		wholeProcess(s.B, harness.Command{Path: harness.Build(s.B, "e2e/bench/bareclient"), Args: []string{bare}}),
	}
	if program := os.Getenv("KUBELOGIN"); program != "" {
		plugins = append(plugins, wholeProcess(s.B, warmKubelogin(s.B, program, s.issuer, token.Token)))
	}
	times := medians(501, plugins...)
	s.compare("`exec-credential`, ms", times[0], "bare client", times[1], goal{})
	if len(times) > 2 {
		s.compare("`exec-credential`, ms", times[0], "kubelogin", times[2], atMost(1))
	}
}

// A footprint collects the memory of servers that have settled.
type footprint []float64

func (f *footprint) of(b *testing.B, start func() launch) func() float64 {
	return func() float64 {
		server := start()
		defer server.Kill()
		time.Sleep(300 * time.Millisecond)
		*f = append(*f, memory(b, server.Process, "VmRSS"))
		return server.milliseconds
	}
}

func (s *bench) starting() {
	var own, theirs, public, unused footprint
	// An issuer with a public certificate is one whose CA is in the system's bundle.
	bundle := harness.TempFile(s.B, "bundle.pem", harness.ReadFile(s.B, "/etc/ssl/certs/ca-certificates.crt")+string(s.issuer.CA))
	times := medians(15,
		own.of(s.B, func() launch { return s.start(3, firstToken) }),
		theirs.of(s.B, func() launch { return startVaultProxy(s.B, s.vault) }),
		unused.of(s.B, func() launch { return s.start(3, ready, "TOKENBROKER_INSTALL=true") }),
		public.of(s.B, func() launch { return s.start(3, firstToken, "TOKENBROKER_ISSUER_CA_FILE=", "SSL_CERT_FILE="+bundle) }))
	s.compare("Start to first token, 3 targets, ms", times[0], "Vault Proxy", times[1], atMost(0.25))
	s.compare("The same with the system's roots, ms", times[3], "Vault Proxy", times[1], goal{})
	s.state("Start to `ready` with `install`, 3 targets, ms", times[2], goal{})
	s.compare("Idle memory, 3 targets, MiB", median(own), "Vault Proxy", median(theirs), atMost(0.1))
	s.compare("The same with the system's roots, MiB", median(public), "Vault Proxy", median(theirs), goal{})
	s.state("Stripped binary, MB", float64(testkit.Must(os.Stat(harness.Tokenbroker(s.B))).Size())/1e6, atMost(17))

	s.state("SIGTERM to exit with a stalled client, ms", medians(5, func() float64 {
		broker := s.start(3, ready)
		stalled := testkit.Must(net.Dial("unix", broker.address))
		defer stalled.Close()
		broker.await(s.B)
		start := time.Now()
		broker.Stop()
		return millisecondsSince(start)
	})[0], atMost(1000))
}

func (s *bench) scaling() {
	var ten, hundred, unused footprint
	with := func(targets int) func() launch { return func() launch { return s.start(targets, ready) } }
	times := medians(9, hundred.of(s.B, with(100)), ten.of(s.B, with(10)))
	s.compare("Start to `ready`, 100 targets, ms", times[0], "10 targets", times[1], atMost(10))
	s.compare("Idle memory, 100 targets, MiB", median(hundred), "10 targets", median(ten), atMost(10))

	s.issuer.Intercept(func(w http.ResponseWriter, r *http.Request, issuer http.Handler) {
		time.Sleep(50 * time.Millisecond)
		issuer.ServeHTTP(w, r)
	})
	defer s.issuer.Intercept(nil)
	times = medians(9, unused.of(s.B, with(10)), unused.of(s.B, with(1)))
	s.compare("Start to `ready`, issuer 50 ms away, 10 targets, ms", times[0], "1 target", times[1], atMost(1.3))
}

func (s *bench) reconciling() {
	before := s.issuer.Exchanges("t0")
	broker := s.start(1, ready, "TOKENBROKER_INSTALL=true")
	defer broker.Kill()
	tofu := harness.Tofu(s.B, filepath.Dir(harness.TempFile(s.B, "main.tf", `resource "terraform_data" "a" {}`)))
	tofu = tofu.WithEnv("PATH=" + filepath.Dir(tofu.Path))
	tofu.Path = filepath.Dir(broker.address) + "/bin/tofu"
	for _, args := range [][]string{{"init"}, {"plan", "-out=plan"}, {"apply", "plan"}} {
		tofu.With(args...).Output(s.B)
	}
	s.state("Exchanges per target for init, plan and apply", float64(s.issuer.Exchanges("t0")-before), atMost(1))
}
