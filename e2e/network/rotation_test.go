package network_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/e2e/internal/node"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// rotationSettings gives the issuer and the cluster a folder each for a CA, a client certificate and its key.
const rotationSettings = `issuer_client_cert_file: %[1]s/tls.crt
issuer_client_key_file: %[1]s/tls.key
targets:
  direct: &cluster
    provider: kubernetes
    audience: kubernetes
    url: %[3]s
    ca_file: %[2]s/ca.pem
    client_cert_file: %[2]s/tls.crt
    client_key_file: %[2]s/tls.key
  proxied:
    <<: *cluster
    proxy_addr: 127.0.0.1:0
`

// writeFiles replaces a folder's files with those of a CA, and returns the new key.
func writeFiles(t *testing.T, dir string, ca *node.Authority) []byte {
	certificate, key := ca.Issue("runner")
	for name, content := range map[string][]byte{"ca.pem": ca.Certificate, "tls.crt": certificate, "tls.key": key} {
		testkit.Write(t, filepath.Join(dir, name), string(content))
	}
	return key
}

// rotation moves each server to a new CA before the broker's files follow, so
// that each link is seen to break and then to heal under one process.
func (w *world) rotation(t *testing.T) {
	issuerFiles, clusterFiles, next := harness.TempDir(t), harness.TempDir(t), node.NewAuthority("next CA")
	writeFiles(t, issuerFiles, w.ca)
	writeFiles(t, clusterFiles, w.ca)
	w.changeIssuerFront(t, mutualTLS(w.ca))
	clusterFront := w.clusterFront(t, mutualTLS(w.ca))
	// Short tokens make the broker call the issuer again soon.
	w.issuer.SetLifetime(10 * time.Second)
	env := append(w.issuer.Site.Env(t, w.apiToken), "TOKENBROKER_ISSUER_CA_FILE="+filepath.Join(issuerFiles, "ca.pem"))
	broker := harness.StartBroker(t, fmt.Sprintf(rotationSettings, issuerFiles, clusterFiles, clusterFront.url), env...)
	kubectls := []harness.Command{
		harness.Kubectl(t, broker.Kubeconfig(), "--context=direct"),
		harness.Kubectl(t, broker.Kubeconfig(), "--context=proxied"),
	}
	for _, kubectl := range kubectls {
		kubectl.With("auth", "whoami").AwaitSuccess(t)
	}

	w.issuerFront.change(mutualTLS(next))
	broker.AwaitLog(t, "unknown authority")
	w.issuer.SetLifetime(15 * time.Minute)
	before := w.issuer.Exchanges("kubernetes")
	issuerKey := writeFiles(t, issuerFiles, next)
	broker.Await(t, "both targets to be renewed", func() error {
		if w.issuer.Exchanges("kubernetes") < before+2 {
			return errors.New("too few exchanges under the new CA")
		}
		return nil
	})

	clusterFront.change(mutualTLS(next))
	for _, kubectl := range kubectls {
		kubectl.With("auth", "whoami").Run(t).WantExit(t, 1, "unknown authority")
	}
	clusterKey := writeFiles(t, clusterFiles, next)
	for _, kubectl := range kubectls {
		kubectl.With("auth", "whoami").AwaitSuccess(t)
		wantWriter(t, kubectl)
	}
	wantNoKey(t, broker.Dir, issuerKey)
	wantNoKey(t, broker.Dir, clusterKey)
}
