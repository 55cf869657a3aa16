// Package compat_test opens what each release let users store. The releases' own binaries wrote the
// kubeconfigs and the proxy's files in testdata, for the settings beside them. Never edit those files.
package compat_test

import (
	"crypto/tls"
	"encoding/base64"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func TestMain(m *testing.M) { harness.Main(m) }

const forgejoToken = "0123456789abcdef0123456789abcdef01234567"

// A home is a user's files from one release, with today's binary in place of that release's.
type home struct {
	folder      string
	tokenbroker harness.Command
}

// restore changes only the paths and the addresses, which belong to the machine.
func restore(t *testing.T, format string, issuer *harness.Issuer, cluster *harness.Cluster, apiToken string) home {
	t.Helper()
	folder, clusterCA := harness.TempDir(t), harness.ReadFile(t, cluster.CAFile)
	machine := strings.NewReplacer(
		"/home/user", folder, "127.0.0.1:18703", harness.FreeAddr(t),
		"https://127.0.0.1:1\n", issuer.URL+"\n", "https://127.0.0.1:2", cluster.URL,
		"CLUSTER_CA", base64.StdEncoding.EncodeToString([]byte(clusterCA)),
	)
	stored := func(name string) string { return harness.ReadFile(t, filepath.Join("testdata", format, name)) }
	for _, name := range []string{"tokenbroker.yaml", "saved-alone.kubeconfig", "saved-from-broker.kubeconfig"} {
		harness.WriteFile(t, folder, name, machine.Replace(stored(name)))
	}
	testkit.Check(t, os.MkdirAll(filepath.Join(folder, "run", "proxy"), 0o700))
	for name, content := range map[string]string{
		"api-token": apiToken, "forgejo.token": forgejoToken, "ca.pem": clusterCA, "issuer-ca.pem": string(issuer.CA),
		"run/broker.lock": "", "run/proxy/proxied.key": stored("proxy/proxied.key"), "run/proxy/proxied.pem": stored("proxy/proxied.pem"),
	} {
		testkit.Write(t, filepath.Join(folder, name), content)
	}
	binary := filepath.Join(folder, "tokenbroker")
	testkit.Check(t, os.Symlink(harness.Tokenbroker(t), binary))
	return home{folder, harness.Command{Path: binary, Env: []string{
		"TOKENBROKER_DIR=" + filepath.Join(folder, "run"), "TOKENBROKER_CONFIG=" + filepath.Join(folder, "tokenbroker.yaml"),
	}}}
}

func (h home) wantWriter(t *testing.T, kubeconfig string, args ...string) {
	t.Helper()
	kubectl := harness.Kubectl(t, filepath.Join(h.folder, kubeconfig)).With(args...)
	if user := harness.WhoAmI(t, kubectl); user.Username != "kanidm:tofu-k8s" {
		t.Errorf("with %s the API server sees %+v", kubeconfig, user)
	}
}

func TestWhatEachReleaseStoredStillWorks(t *testing.T) {
	issuer := harness.StartIssuer(t)
	apiToken := issuer.Grant(harness.Writer, "kubernetes", "argocd")
	cluster := issuer.Site.StartCluster(t)
	for _, format := range []string{"format1", "format2"} {
		t.Run(format, func(t *testing.T) {
			h := restore(t, format, issuer, cluster, apiToken)
			cluster.AwaitTrust(t, strings.TrimSpace(h.tokenbroker.With("token", "kubernetes").Output(t)))
			h.wantWriter(t, "saved-alone.kubeconfig")
			h.tokenbroker.With("token", "forgejo").Run(t).WantExit(t, 0, forgejoToken)

			key := harness.ReadFile(t, filepath.Join(h.folder, "run/proxy/proxied.key"))
			h.tokenbroker.With("serve").Start(t)
			h.tokenbroker.With("ready", "--wait=1m").Output(t)
			before := issuer.Exchanges("kubernetes")
			h.tokenbroker.With("token", "proxied").Run(t).WantExit(t, 0, key)
			h.wantWriter(t, "saved-alone.kubeconfig")
			h.wantWriter(t, "saved-from-broker.kubeconfig")
			if own := issuer.Exchanges("kubernetes") - before; own != 0 {
				t.Errorf("the commands made %d exchanges of their own", own)
			}

			// A broker replaces a certificate that is near its end, as the stored one will be one day.
			bundle := []byte(harness.ReadFile(t, filepath.Join("testdata", format, "proxy/proxied.pem")))
			if time.Until(testkit.Must(tls.X509KeyPair(bundle, bundle)).Leaf.NotAfter) > 60*24*time.Hour {
				h.wantWriter(t, "saved-from-broker.kubeconfig", "--context=proxied")
				h.wantWriter(t, "saved-from-broker.kubeconfig", "--context=proxied", "--token", key)
			}
		})
	}
}

func TestTheSecondReleasesHubSettingsStillWork(t *testing.T) {
	check := harness.Command{Path: harness.Tokenbroker(t), Args: []string{"check", testkit.Must(filepath.Abs("testdata/format2/hub.yaml"))}}
	check.With("--caller=cluster", "--claim=namespace=iac", "--claim=service_account=k8s-config").Run(t).
		WantExit(t, 0, "gets: forgejo, kubernetes")
	check.With("--caller=forge", "--claim=repository_id=42", "--claim=ref=refs/heads/master", "--claim=event_name=push").Run(t).
		WantExit(t, 0, "gets: argocd")
}
