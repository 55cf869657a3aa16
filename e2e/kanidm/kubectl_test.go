package kanidm_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
)

func TestKubectl(t *testing.T) {
	harness.OnEachIssuer(t, func(t *testing.T, site harness.Site, directory harness.Directory) {
		apiToken := directory.Grant(harness.Writer, "kubernetes", "argocd")
		cluster := site.StartCluster(t)
		settings := "targets:\n  argocd:\n" + cluster.Target("kubernetes")
		broker := harness.StartBroker(t, settings, site.Env(t, apiToken)...)
		cluster.AwaitTrust(t, broker.Token(t, "kubernetes"))

		generated := broker.Command(t, "kubeconfig").Output(t)
		alone := harness.Command{Path: harness.Tokenbroker(t), Args: []string{"--dir", harness.TempDir(t), "kubeconfig", "--config", harness.TempFile(t, "laptop.yaml",
			fmt.Sprintf("issuer_url: %s\nissuer_ca_file: %s\nsubject_token_file: %s\n%s", site.URL, site.CAFile, harness.TempFile(t, "token", apiToken), settings),
		)}}.Output(t)
		for name, kubeconfig := range map[string]string{
			"v1":               broker.Kubeconfig(),
			"v1beta1":          harness.TempFile(t, "kubeconfig", strings.ReplaceAll(generated, "authentication.k8s.io/v1\n", "authentication.k8s.io/v1beta1\n")),
			"without a broker": harness.TempFile(t, "kubeconfig", alone),
		} {
			user := harness.WhoAmI(t, harness.Kubectl(t, kubeconfig))
			if user.Username != "kanidm:tofu-k8s" || !slices.Contains(user.Groups, "kanidm:k8s_configmap_writers@"+site.Domain) {
				t.Errorf("%s: the apiserver sees %+v", name, user)
			}
		}

		kubectl := harness.Kubectl(t, broker.Kubeconfig())
		kubectl.With("create", "configmap", "greeting").Output(t)
		kubectl.With("get", "secrets").Run(t).WantExit(t, 1, `User "kanidm:tofu-k8s" cannot list resource "secrets"`)
		harness.Kubectl(t, cluster.KubeconfigFor(t, broker.Token(t, "argocd")), "auth", "whoami").Run(t).WantExit(t, 1, "Unauthorized")
	})
}
