// Package network_test puts what real networks have between the broker, kubectl, the issuer and a real apiserver.
package network_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/e2e/internal/node"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func TestMain(m *testing.M) { harness.Main(m) }

// A front ends TLS before a server, as a load balancer does.
type front struct {
	url, addr string

	server *httptest.Server
	config atomic.Pointer[tls.Config]
}

// startFront refuses every connection while config is nil.
func startFront(t *testing.T, backend string, backendCA []byte, config *tls.Config) *front {
	t.Helper()
	quiet := log.New(io.Discard, "", 0)
	forward := httputil.NewSingleHostReverseProxy(testkit.Must(url.Parse(backend)))
	forward.Transport, forward.ErrorLog = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: pool(backendCA)}}, quiet
	f := &front{server: httptest.NewUnstartedServer(forward)}
	f.config.Store(config)
	f.server.Config.ErrorLog = quiet
	f.server.TLS = &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		if config := f.config.Load(); config != nil {
			return config, nil
		}
		return nil, errors.New("closed")
	}}
	f.server.StartTLS()
	t.Cleanup(f.server.Close)
	f.url, f.addr = f.server.URL, f.server.Listener.Addr().String()
	return f
}

// change also drops the open connections, which would hide the change.
func (f *front) change(config *tls.Config) {
	f.config.Store(config)
	f.server.CloseClientConnections()
}

func pool(pem []byte) *x509.CertPool {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(pem)
	return roots
}

func serverTLS(ca *node.Authority, name string) *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{testkit.Must(tls.X509KeyPair(ca.Issue(name)))}}
}

func mutualTLS(ca *node.Authority) *tls.Config {
	config := serverTLS(ca, "127.0.0.1")
	config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, pool(ca.Certificate)
	return config
}

// startBastion returns the URL of an HTTP proxy that tunnels one address to another, and refuses all else.
func startBastion(t *testing.T, from, to string) string {
	t.Helper()
	bastion := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect || r.Host != from {
			http.Error(w, "not through here", http.StatusForbidden)
			return
		}
		testkit.Tunnel(w, func() (net.Conn, error) { return net.Dial("tcp", to) })
	}))
	t.Cleanup(bastion.Close)
	return bastion.URL
}

// A world is an issuer behind a front, and a cluster that trusts it.
type world struct {
	ca      *node.Authority
	issuer  *harness.Issuer
	cluster *harness.Cluster
	// issuerFront has the issuer's public address, and issuerBackend is the URL behind it.
	issuerFront   *front
	issuerBackend string
	apiToken      string
}

func startWorld(t *testing.T) *world {
	t.Helper()
	w := &world{ca: node.NewAuthority("private CA"), issuer: harness.StartIssuer(t)}
	w.issuerBackend = w.issuer.URL
	w.issuerFront = startFront(t, w.issuerBackend, w.issuer.CA, serverTLS(w.ca, "127.0.0.1"))
	w.issuer.URL = w.issuerFront.url
	w.issuer.Site.URL, w.issuer.Site.CA = w.issuerFront.url, w.ca.Certificate
	w.issuer.Site.CAFile = harness.TempFile(t, "ca.pem", string(w.ca.Certificate))
	w.apiToken = w.issuer.Grant(harness.Writer, "kubernetes")
	w.cluster = w.issuer.Site.StartCluster(t)
	// From here on the apiserver has the issuer's keys, so tests may change the issuer's front.
	broker := harness.StartBroker(t, "targets: {kubernetes: {}}", w.issuer.Site.Env(t, w.apiToken)...)
	w.cluster.AwaitTrust(t, broker.Token(t, "kubernetes"))
	broker.Stop()
	return w
}

func (w *world) clusterFront(t *testing.T, config *tls.Config) *front {
	return startFront(t, w.cluster.URL, w.cluster.CA, config)
}

func (w *world) changeIssuerFront(t *testing.T, config *tls.Config) {
	w.issuerFront.change(config)
	t.Cleanup(func() { w.issuerFront.change(serverTLS(w.ca, "127.0.0.1")) })
}

// wantNoKey looks for a private key's first line of base64, and so finds it in JSON too.
func wantNoKey(t *testing.T, dir string, key []byte) {
	t.Helper()
	harness.WantNowhere(t, dir, strings.Split(string(key), "\n")[1])
}

func wantWriter(t *testing.T, kubectl harness.Command) {
	t.Helper()
	if user := harness.WhoAmI(t, kubectl); user.Username != "kanidm:tofu-k8s" {
		t.Errorf("the apiserver sees %+v", user)
	}
}

func TestNetworks(t *testing.T) {
	w := startWorld(t)
	t.Run("settings", w.eachSetting)
	t.Run("rotation", w.rotation)
}

func TestTheGuidesSettingsMakeAKubeconfig(t *testing.T) {
	dir := harness.TempDir(t)
	certificate, key := node.NewAuthority("private CA").Issue("laptop")
	harness.WriteFile(t, dir, "laptop.crt", string(certificate))
	harness.WriteFile(t, dir, "laptop.key", string(key))
	settings := harness.WriteFile(t, dir, "tokenbroker.yaml", harness.GuideBlocks(t, "networks.md", "yaml")[0])
	harness.Command{Path: harness.Tokenbroker(t), Args: []string{"kubeconfig", "--config", settings, "--dir", harness.TempDir(t)}}.Run(t).
		WantExit(t, 0, "tls-server-name: staging.example.com", "proxy-url: http://bastion.example.com:3128", "namespace: team")
}
