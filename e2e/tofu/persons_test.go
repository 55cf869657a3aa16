package tofu_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// runWith is `tokenbroker run --` with one target that has the token "ours".
func runWith(t *testing.T, name, settings string) harness.Command {
	file := fmt.Sprintf("targets:\n  %s: {static_token_file: %q, %s}\n", name, harness.TempFile(t, "token", "ours"), settings)
	return harness.Command{Path: harness.Tokenbroker(t), Args: []string{"--config", harness.TempFile(t, "tokenbroker.yaml", file), "--dir", harness.TempDir(t), "run", "--"}}
}

func TestVaultLoginOfAPerson(t *testing.T) {
	vault, home := harness.StartVault(t), harness.TempDir(t)
	lookUp := harness.Command{Path: harness.Tool(t, "vault"), Args: []string{"token", "lookup"}, Env: []string{"HOME=" + home, "VAULT_ADDR=" + vault.URL}}
	underRun := lookUp.Under(runWith(t, "vault", fmt.Sprintf("url: %q", vault.URL)))

	helper := harness.WriteFile(t, home, "helper", "#!/bin/sh\nprintf %s "+vault.RootToken+"\n")
	testkit.Check(t, os.Chmod(helper, 0o755))
	harness.WriteFile(t, home, ".vault", fmt.Sprintf("token_helper = %q\n", helper))
	harness.WantIn(t, lookUp.Output(t), "[root]")
	underRun.Run(t).WantExit(t, 2, "Code: 403")

	testkit.Check(t, os.Remove(filepath.Join(home, ".vault")))
	harness.WriteFile(t, home, ".vault-token", vault.RootToken)
	harness.WantIn(t, lookUp.Output(t), "[root]")
	underRun.Run(t).WantExit(t, 2, "Code: 403")
}

// A recorder is a TLS server with a private CA, which answers 404 and keeps the credentials that it is sent.
type recorder struct {
	url, caFile string
	mu          sync.Mutex
	seen        map[string]bool
}

func startRecorder(t *testing.T) *recorder {
	rec := &recorder{seen: map[string]bool{}}
	server, ca := testkit.TLSServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		rec.mu.Lock()
		defer rec.mu.Unlock()
		credentials := append(r.Header.Values("Authorization"), r.Header.Values("Token")...)
		for _, credential := range credentials {
			rec.seen[strings.TrimPrefix(credential, "Bearer ")] = true
		}
		if len(credentials) == 0 {
			w.Header().Set("WWW-Authenticate", "Basic")
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		w.WriteHeader(http.StatusNotFound)
	}))
	rec.url, rec.caFile = server.URL, harness.TempFile(t, "ca.pem", string(ca))
	return rec
}

func (r *recorder) settings() string { return fmt.Sprintf("url: %q, ca_file: %q", r.url, r.caFile) }

// wantOnly wants one credential, and no other, to have arrived since the last call.
func (r *recorder) wantOnly(t *testing.T, credential string, result harness.Result) {
	t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.seen) != 1 || !r.seen[credential] {
		t.Errorf("the server saw %v, and the tool said:\n%s%s", r.seen, result.Stdout, result.Stderr)
	}
	clear(r.seen)
}

func TestLFSInACheckoutWithTheJobsToken(t *testing.T) {
	server, checkout := startRecorder(t), harness.TempDir(t)
	shell := harness.Command{Path: "/bin/sh", Args: []string{"-ec"}, Dir: checkout, Env: []string{
		"PATH=" + filepath.Dir(harness.Tool(t, "git-lfs")) + ":" + os.Getenv("PATH"), "GIT_TERMINAL_PROMPT=0",
	}}
	shell.With(`git init -q; git lfs install --local; git remote add origin "$0/org/a.git"; git config http.sslCAInfo "$1"
		git config "http.$0/.extraheader" "AUTHORIZATION: basic job"`, server.url, server.caFile).Output(t)
	for _, command := range []string{"git ls-remote origin", "git lfs locks"} {
		server.wantOnly(t, "basic job", shell.With(command).Run(t))
		server.wantOnly(t, "Basic "+base64.StdEncoding.EncodeToString([]byte("tokenbroker:ours")),
			shell.With(command).Under(runWith(t, "forgejo", server.settings())).Run(t))
	}
}

// The argocd provider is a Go program that trusts only the system's roots. The
// Vault CLI is another, unless one of its own variables names a CA.
func TestOnlyTheProxyIsAddedToAToolsRoots(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("Go reads SSL_CERT_DIR only on Linux")
	}
	server := startRecorder(t)
	read := func(address string) harness.Command {
		script := `exec "$0" read -address="` + address + `" -header="Token=$ARGOCD_AUTH_TOKEN" a`
		return harness.Command{Path: "/bin/sh", Args: []string{"-c", script, harness.Tool(t, "vault")}}.WithEnv("VAULT_MAX_RETRIES=0")
	}
	read(server.url).Under(runWith(t, "argocd", server.settings())).Run(t).WantExit(t, 2, "x509")
	read(server.url).Under(runWith(t, "argocd", server.settings()+", proxy_addr: none")).Run(t).WantExit(t, 2, "x509")
	server.wantOnly(t, "ours", read("https://$ARGOCD_SERVER").Under(runWith(t, "argocd", server.settings())).Run(t))
}

// kubectl takes a default for any flag from its file of preferences.
func TestKubectlPreferencesOfAPerson(t *testing.T) {
	server, home := startRecorder(t), harness.TempDir(t)
	harness.WriteFile(t, home, ".kube/kuberc",
		"apiVersion: kubectl.config.k8s.io/v1beta1\nkind: Preference\ndefaults: [{command: get, options: [{name: token, default: mine}]}]")
	get := harness.Command{Path: harness.Tool(t, "kubectl"), Args: []string{"get", "--raw=/api"}, Env: []string{"HOME=" + home}}
	direct := server.settings() + ", proxy_addr: none"
	server.wantOnly(t, "mine", get.Under(runWith(t, "kubernetes", direct+", variables: {KUBERC: none}")).Run(t))
	server.wantOnly(t, "ours", get.Under(runWith(t, "kubernetes", direct)).Run(t))
}

func TestArgoCDLoginOfAPerson(t *testing.T) {
	cli, server, home := harness.OptionalTool(t, "ARGOCD"), startRecorder(t), harness.TempDir(t)
	expired := "eyJhbGciOiJIUzI1NiJ9." + base64.RawURLEncoding.EncodeToString([]byte(`{"exp":1}`)) + ".c2ln"
	login := harness.WriteFile(t, home, ".config/argocd/config", fmt.Sprintf(`{current-context: mine, contexts: [{name: mine, server: %[1]q, user: me}],
servers: [{server: %[1]q, insecure: true}], users: [{name: me, auth-token: %[2]q, refresh-token: mine}]}`, strings.TrimPrefix(server.url, "https://"), expired))
	testkit.Check(t, os.Chmod(login, 0o600))
	list := harness.Command{Path: cli, Args: []string{"proj", "list", "--grpc-web"}, Env: []string{"HOME=" + home}}

	// A renewal of the login would ask for the settings first.
	result := list.Under(runWith(t, "argocd", server.settings()+", proxy_addr: none")).WithEnv("ARGOCD_OPTS=--auth-token mine --insecure").Run(t)
	server.wantOnly(t, "ours", result)
	harness.WantIn(t, result.Stderr, "ProjectService/List")
	list.Under(runWith(t, "argocd", fmt.Sprintf("url: %q, proxy_addr: none", server.url))).Run(t).WantExit(t, 20, "x509")
}

func TestRealProvidersWithAPrivateCA(t *testing.T) {
	harness.OptionalTool(t, "TOFU_PROVIDERS")
	for name, c := range map[string]struct{ source, block, resource, credential string }{
		"forgejo": {"svalabs/forgejo", "", `data "forgejo_user" "a" { login = "a" }`, "token ours"},
		"argocd":  {"argoproj-labs/argocd", "grpc_web = true", "data \"argocd_application\" \"a\" {\nmetadata = { name = \"a\" }\n}", "ours"},
	} {
		server, root := startRecorder(t), harness.TempDir(t)
		harness.WriteFile(t, root, "main.tf", fmt.Sprintf("terraform {\nrequired_providers {\n%s = { source = %q }\n}\n}\nprovider %[1]q {\n%[3]s\n}\n%s\n",
			name, c.source, c.block, c.resource))
		harness.Tofu(t, root, "init").Output(t)
		server.wantOnly(t, c.credential, harness.Tofu(t, root, "plan").Under(runWith(t, name, server.settings())).Run(t))
	}
}

func TestABlocksOwnPasswordIsNotReplaced(t *testing.T) {
	harness.OptionalTool(t, "TOFU_PROVIDERS")
	forge, other, root := startRecorder(t), startRecorder(t), harness.TempDir(t)
	harness.WriteFile(t, root, "main.tf", fmt.Sprintf(`terraform {
  required_providers {
    forgejo = { source = "svalabs/forgejo" }
  }
}
provider "forgejo" {
  host     = lower(%q)
  username = "ann"
  password = "hers"
}
data "forgejo_user" "a" { login = "a" }`, other.url))
	harness.Tofu(t, root, "init").Output(t)
	plan := harness.Tofu(t, root, "plan").WithEnv("SSL_CERT_FILE=" + other.caFile).Under(runWith(t, "forgejo", forge.settings()))
	other.wantOnly(t, "Basic "+base64.StdEncoding.EncodeToString([]byte("ann:hers")), plan.Run(t))
}
