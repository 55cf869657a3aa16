// Package hubtest sets up a hub for a test, with a stand-in for everything that it calls.
package hubtest

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/hub"
	"github.com/tokenbroker/tokenbroker/internal/selfsigned"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// StaticToken is the credential of target forgejo.
const StaticToken = "0123456789abcdef0123456789abcdef01234567"

// settings give kubernetes to the pods of iac/k8s-config, and the other two
// targets to devissuer.PushJob. The stand-ins' addresses fill the gaps.
const settings = `issuer_url: %[1]s
issuer_ca_file: ca.pem
subject_token_file: api-token
metrics_addr: 127.0.0.1:0
log_format: json
targets:
  kubernetes: {url: %[2]s, ca_file: cluster.pem}
  argocd: {url: %[3]s, proxy_addr: 127.0.0.1:0}
  forgejo: {url: %[3]s, static_token_file: forgejo.token, proxy_addr: 127.0.0.1:0}
hub:
  url: %[5]s
  listen: %[6]s
  tls_cert_file: tls.crt
  tls_key_file: tls.key
  callers:
    cluster: {kind: kubernetes, url: %[2]s, ca_file: cluster.pem, token_file: cluster.token}
    ci: {kind: oidc, issuer_url: %[4]s, ca_file: jobs.pem}
  grants:
    - {name: root, caller: cluster, match: {namespace: iac, service_account: k8s-config}, targets: [kubernetes]}
    - {name: apply, caller: ci, match: {repository_id: "42", ref: refs/heads/master, event_name: push}, targets: [argocd, forgejo]}
`

// A Site is the files of a hub, all in Kanidm.Home, and the servers that they name.
type Site struct {
	Kanidm  *testkit.World
	Jobs    *devissuer.Jobs
	Cluster *testkit.Cluster
	// Service has no routes at first. It is behind both argocd and forgejo.
	Service *http.ServeMux
	// URL is the hub's, and CAFile holds its certificate.
	URL, CAFile string
	// File is the path of the settings.
	File string

	t testing.TB
}

// NewSite is for a hub that will listen on a loopback address.
func NewSite(t testing.TB, address string) *Site {
	t.Helper()
	s := &Site{
		Kanidm: testkit.NewWorld(t), Jobs: testkit.Must(devissuer.StartJobs()), Cluster: testkit.NewCluster(),
		Service: http.NewServeMux(), URL: "https://" + address, t: t,
	}
	cluster, service := httptest.NewTLSServer(s.Cluster), httptest.NewServer(s.Service)
	t.Cleanup(func() { s.Jobs.Close(); cluster.Close(); service.Close() })
	s.Write("cluster.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cluster.Certificate().Raw})))
	s.Write("cluster.token", s.Cluster.HubToken)
	s.Write("jobs.pem", string(s.Jobs.CA))
	s.Write("forgejo.token", StaticToken)
	s.RenewCertificate()
	s.File = s.Write("hub.yaml", fmt.Sprintf(settings, s.Kanidm.URL, cluster.URL, service.URL, s.Jobs.URL, s.URL, address))
	return s
}

// Write replaces one of the hub's files, and returns its path.
func (s *Site) Write(name, content string) string {
	return testkit.Write(s.t, filepath.Join(s.Kanidm.Home, name), content)
}

// Edit replaces the first old in the settings, which must be there.
func (s *Site) Edit(old, replacement string) {
	s.t.Helper()
	current := testkit.Read(s.File)
	testkit.WantIn(s.t, current, old)
	testkit.Write(s.t, s.File, strings.Replace(current, old, replacement, 1))
}

// RenewCertificate writes a new certificate and key, which older clients do not trust.
func (s *Site) RenewCertificate() {
	cert, key, err := selfsigned.New("tokenbroker hub")
	testkit.Check(s.t, err)
	s.Write("tls.key", string(key))
	s.CAFile = s.Write("tls.crt", string(cert))
}

// Client speaks HTTP/1.1, and trusts the certificate that is on disk now.
func (s *Site) Client() *http.Client {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(testkit.Read(s.CAFile)))
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	s.t.Cleanup(client.CloseIdleConnections)
	return client
}

// PodToken is the token of a pod that has a grant.
func (s *Site) PodToken(pod string) string {
	return s.Cluster.PodToken("iac", "k8s-config", pod, s.URL)
}

// JobToken is the token of a CI job that has a grant.
func (s *Site) JobToken() string { return s.Jobs.Token(devissuer.PushJob(), s.URL) }

// Load reads the settings as they are now.
func (s *Site) Load() (*config.Config, error) {
	read, err := config.Read(config.Sources{FileFlag: s.File})
	if err != nil {
		return nil, err
	}
	return read.Check()
}

// Form is the request of RFC 8693 for a target.
func Form(callersToken, target string) url.Values {
	return url.Values{
		"grant_type": {"urn:ietf:params:oauth:grant-type:token-exchange"}, "audience": {target},
		"subject_token_type": {"urn:ietf:params:oauth:token-type:jwt"}, "subject_token": {callersToken},
	}
}

// A Hub runs in this process.
type Hub struct {
	*Site
	Server *hub.Hub
	// Log has a line of JSON for each record.
	Log *testkit.Log
	// Stop waits for the hub to end.
	Stop func()
}

// Start runs a hub on a new Site until the test ends.
func Start(t testing.TB) *Hub {
	t.Helper()
	h := &Hub{Site: NewSite(t, "127.0.0.1:0"), Log: new(testkit.Log)}
	ctx, stop := context.WithCancel(context.Background())
	h.Server = testkit.Must(hub.Start(ctx, testkit.Must(h.Load()), hub.Options{
		Load: h.Load, Log: slog.New(slog.NewJSONHandler(h.Log, nil)), Version: "test",
	}))
	h.Stop = func() { stop(); testkit.Check(t, h.Server.Wait()) }
	t.Cleanup(h.Stop)
	// Only now is the port known.
	h.Edit(h.URL, "https://"+h.Server.Addr)
	h.URL = "https://" + h.Server.Addr
	testkit.Check(t, h.Server.Reload())
	return h
}
