package compat_test

import (
	"fmt"
	"maps"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
)

const forgejoToken = "0123456789abcdef0123456789abcdef01234567"

type world struct {
	released, today string
	issuer          *harness.Issuer
	cluster         *harness.Cluster
	// top is the settings as far as the line "targets:".
	top string
}

func TestBesideTheRelease(t *testing.T) {
	w := world{released: releasedBinary(t), today: harness.Tokenbroker(t), issuer: harness.StartIssuer(t)}
	apiToken := w.issuer.Grant(harness.Writer, "kubernetes", "argocd")
	w.cluster = w.issuer.Site.StartCluster(t)
	w.top = fmt.Sprintf("issuer_url: %s\nissuer_ca_file: %s\nsubject_token_file: %s\ntargets:\n",
		w.issuer.URL, w.issuer.Site.CAFile, harness.TempFile(t, "api-token", apiToken))
	first := install(t, w.today, w.top+w.cluster.Target("kubernetes"))
	w.cluster.AwaitTrust(t, strings.TrimSpace(first.withSettings(w.today).With("token", "kubernetes").Output(t)))

	t.Run("today's commands use the release's sidecar", func(t *testing.T) { w.commandsUseSidecar(t, w.today, w.released) })
	t.Run("the release's commands use today's sidecar", func(t *testing.T) { w.commandsUseSidecar(t, w.released, w.today) })
	t.Run("a kubeconfig saved without a daemon", w.kubeconfigWithoutDaemon)
	t.Run("kubeconfigs saved with a daemon", w.kubeconfigsWithDaemon)
	t.Run("a folder with a proxy's key and certificate", w.proxyFolder)
}

func (w world) exchanges() int {
	return w.issuer.Exchanges("kubernetes") + w.issuer.Exchanges("argocd")
}

func wantWriter(t *testing.T, kubectl harness.Command) {
	t.Helper()
	if user := harness.WhoAmI(t, kubectl); user.Username != "kanidm:tofu-k8s" {
		t.Errorf("the apiserver sees %+v", user)
	}
}

func savedKubeconfig(t *testing.T, tokenbroker harness.Command) harness.Command {
	t.Helper()
	return harness.Kubectl(t, harness.TempFile(t, "kubeconfig", tokenbroker.With("kubeconfig").Output(t)))
}

func (w world) commandsUseSidecar(t *testing.T, commands, sidecar string) {
	i := install(t, sidecar, w.top+w.cluster.Target("kubernetes", "require_claims: {preferred_username: tofu-k8s}")+fmt.Sprintf(
		"  argocd: {url: \"https://%s\", proxy_addr: %q}\n  forgejo: {url: \"https://git.example.com\", static_token_file: %q}\n",
		harness.FreeAddr(t), harness.FreeAddr(t), harness.TempFile(t, "forgejo.token", forgejoToken)))
	i.serve(t)
	served := func(target string) string { return harness.ReadFile(t, filepath.Join(i.dir, "tokens", target)) }
	before := w.exchanges()
	for name, tokenbroker := range map[string]harness.Command{"with settings": i.withSettings(commands), "without settings": i.withoutSettings(commands)} {
		t.Run(name, func(t *testing.T) {
			tokenbroker.With("ready").Output(t)
			tokenbroker.With("status").Run(t).WantExit(t, 0, "kubernetes", "argocd", "forgejo", "tofu-k8s")
			for _, target := range []string{"kubernetes", "argocd", "forgejo"} {
				tokenbroker.With("token", target).Run(t).WantExit(t, 0, served(target))
			}
			tokenbroker.With("token", "nowhere").Run(t).WantExit(t, 4, `no target is named "nowhere"`)
			tokenbroker.With("exec-credential", "kubernetes").Run(t).WantExit(t, 0, `"ExecCredential"`, served("kubernetes"))
			tokenbroker.With("env").Run(t).WantExit(t, 0, "KUBECONFIG=", "ARGOCD_AUTH_TOKEN='"+served("argocd"), "FORGEJO_API_TOKEN='"+forgejoToken)
			helper := tokenbroker.With("git-credential", "get")
			helper.Stdin = "protocol=https\nhost=git.example.com\n\n"
			helper.Run(t).WantExit(t, 0, "password="+forgejoToken)
			wantWriter(t, harness.Command{Path: harness.Tool(t, "kubectl")}.Under(tokenbroker.With("run", "--")))
			wantWriter(t, savedKubeconfig(t, tokenbroker))
			if own := w.exchanges() - before; own != 0 {
				t.Errorf("the commands made %d exchanges of their own", own)
			}
		})
	}
}

func (w world) kubeconfigWithoutDaemon(t *testing.T) {
	i := install(t, w.released, w.top+w.cluster.Target("kubernetes"))
	kubectl := savedKubeconfig(t, i.withSettings(i.binary))
	wantWriter(t, kubectl)
	// Each binary meets the cache that the other left.
	for _, binary := range []string{w.today, w.released} {
		i.replaceBinary(t, binary)
		wantWriter(t, kubectl)
		before := w.exchanges()
		wantWriter(t, kubectl)
		if w.exchanges() != before {
			t.Errorf("%s does not cache its token", binary)
		}
	}
}

func (w world) kubeconfigsWithDaemon(t *testing.T) {
	i := install(t, w.released, w.top+w.cluster.Target("kubernetes"))
	broker := i.serve(t)
	kubectls := []harness.Command{
		savedKubeconfig(t, i.withSettings(i.binary)),
		savedKubeconfig(t, i.withoutSettings(i.binary)),
		harness.Kubectl(t, harness.TempFile(t, "kubeconfig", harness.ReadFile(t, filepath.Join(i.dir, "kubeconfig")))),
	}
	useAll := func() {
		before := w.exchanges()
		for _, kubectl := range kubectls {
			wantWriter(t, kubectl)
		}
		if own := w.exchanges() - before; own != 0 {
			t.Errorf("the plugin made %d exchanges of its own", own)
		}
	}
	i.replaceBinary(t, w.today)
	useAll() // The old broker still runs.
	broker.Stop()
	i.serve(t)
	useAll()
}

func (w world) proxyFolder(t *testing.T) {
	i := install(t, w.released, w.top+w.cluster.Target("kubernetes", "proxy_addr: "+harness.FreeAddr(t)))
	identity := func() map[string]string {
		files := map[string]string{}
		for _, name := range []string{"proxy/kubernetes.key", "proxy/kubernetes.pem", "tokens/kubernetes"} {
			files[name] = harness.ReadFile(t, filepath.Join(i.dir, name))
		}
		return files
	}
	broker := i.serve(t)
	released := identity()
	saved := savedKubeconfig(t, i.withoutSettings(i.binary))
	// A running client holds the key, and does not ask the plugin again.
	holdingKey := saved.With("--token", released["tokens/kubernetes"])
	wantWriter(t, holdingKey)

	broker.Kill()
	i.replaceBinary(t, w.today)
	i.serve(t)
	wantWriter(t, holdingKey)
	wantWriter(t, saved)
	if !maps.Equal(identity(), released) {
		t.Error("today's broker replaced the proxy's key or certificate")
	}
}
