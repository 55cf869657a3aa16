package network_test

import (
	"crypto/tls"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
)

const target = "TOKENBROKER_TARGET_KUBERNETES_"

// An obstacle stands between kubectl and its goal.
type obstacle struct {
	// url is where the cluster seems to be.
	url string
	// cure is the settings that get past it.
	cure []string
	// symptom is what kubectl says without them.
	symptom string
}

// ways are the ways to give kubectl its token. Each returns kubectl and the broker's folder.
var ways = map[string]func(t *testing.T, env []string) (harness.Command, string){
	"direct": throughSidecar,
	"proxied": func(t *testing.T, env []string) (harness.Command, string) {
		return throughSidecar(t, append(env, target+"PROXY_ADDR="+harness.FreeAddr(t)))
	},
	"no daemon": func(t *testing.T, env []string) (harness.Command, string) {
		dir := filepath.Join(harness.TempDir(t), "run")
		save := harness.Command{Path: harness.Tokenbroker(t), Args: []string{"kubeconfig", "--dir", dir}, Env: env}
		return harness.Kubectl(t, harness.TempFile(t, "kubeconfig", save.Output(t))).WithEnv(env...), dir
	},
}

func throughSidecar(t *testing.T, env []string) (harness.Command, string) {
	broker := harness.StartBroker(t, "", env...)
	return harness.Kubectl(t, broker.Kubeconfig()), broker.Dir
}

func (w *world) environment(t *testing.T, url string, more ...string) []string {
	return slices.Concat(w.issuer.Site.Env(t, w.apiToken),
		[]string{"TOKENBROKER_TARGETS=kubernetes", target + "URL=" + url, target + "CA_FILE=" + w.issuer.Site.CAFile}, more)
}

func (w *world) eachSetting(t *testing.T) {
	open := w.clusterFront(t, serverTLS(w.ca, "127.0.0.1"))
	certificate, key := w.ca.Issue("laptop")
	certFile, keyFile := harness.TempFile(t, "tls.crt", string(certificate)), harness.TempFile(t, "tls.key", string(key))
	// TLS 1.3 refuses after the handshake, so a client sees either the alert or a broken pipe.
	wantsCertificate := mutualTLS(w.ca)
	wantsCertificate.MaxVersion = tls.VersionTLS12
	for setting, raise := range map[string]func(*testing.T) obstacle{
		"issuer_address": func(t *testing.T) obstacle {
			w.changeIssuerFront(t, nil)
			tunnel := startFront(t, w.issuerBackend, w.issuer.CA, serverTLS(w.ca, "127.0.0.1"))
			return obstacle{open.url, []string{"TOKENBROKER_ISSUER_ADDRESS=" + tunnel.addr}, w.issuerFront.addr}
		},
		"issuer_client_cert_file": func(t *testing.T) obstacle {
			w.changeIssuerFront(t, wantsCertificate)
			cure := []string{"TOKENBROKER_ISSUER_CLIENT_CERT_FILE=" + certFile, "TOKENBROKER_ISSUER_CLIENT_KEY_FILE=" + keyFile}
			return obstacle{open.url, cure, "tls: handshake failure"}
		},
		"client_cert_file": func(t *testing.T) obstacle {
			cure := []string{target + "CLIENT_CERT_FILE=" + certFile, target + "CLIENT_KEY_FILE=" + keyFile}
			return obstacle{w.clusterFront(t, wantsCertificate).url, cure, "tls: handshake failure"}
		},
		"tls_server_name": func(t *testing.T) obstacle {
			misnamed := w.clusterFront(t, serverTLS(w.ca, "kube.example.com"))
			return obstacle{misnamed.url, []string{target + "TLS_SERVER_NAME=kube.example.com"}, "cannot validate certificate for 127.0.0.1"}
		},
		"https_proxy": func(t *testing.T) obstacle {
			closed := w.clusterFront(t, nil)
			return obstacle{closed.url, []string{target + "HTTPS_PROXY=" + startBastion(t, closed.addr, open.addr)}, "tls: internal error"}
		},
	} {
		for way, start := range ways {
			t.Run(setting+"/"+way, func(t *testing.T) {
				o := raise(t)
				kubectl, _ := start(t, w.environment(t, o.url))
				kubectl.With("auth", "whoami").Run(t).WantExit(t, 1, o.symptom)

				kubectl, dir := start(t, w.environment(t, o.url, o.cure...))
				wantWriter(t, kubectl)
				wantNoKey(t, dir, key)
			})
		}
	}
	// The account may use ConfigMaps in the default namespace alone, so a refusal shows where kubectl went.
	for way, start := range ways {
		t.Run("namespace/"+way, func(t *testing.T) {
			kubectl, _ := start(t, w.environment(t, open.url))
			kubectl.With("get", "configmaps").Run(t).WantExit(t, 0, "in default namespace")
			kubectl, _ = start(t, w.environment(t, open.url, target+"NAMESPACE=team"))
			kubectl.With("get", "configmaps").Run(t).WantExit(t, 1, `User "kanidm:tofu-k8s" cannot list`, `in the namespace "team"`)
		})
	}
}
