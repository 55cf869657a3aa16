package tools

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/txtar"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
	"github.com/tokenbroker/tokenbroker/providers"
)

// fixedBroker has a token for each of its targets.
type fixedBroker []client.Target

func (b fixedBroker) Targets(context.Context) ([]client.Target, error) { return slices.Clone(b), nil }

func (b fixedBroker) Token(_ context.Context, target string, _ time.Duration) (client.Token, error) {
	return client.Token{Token: "secret-of-" + target}, nil
}

// request is made in a new folder that is also the home folder, with the files of a txtar archive.
func request(t *testing.T, archive, variables string, targets ...client.Target) Request {
	t.Helper()
	home := testkit.Dir(t)
	testkit.Check(t, txtar.Write(txtar.Parse([]byte(archive)), home))
	inherited := Environment{"HOME": home, "PATH": os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM": "1"}
	return Request{
		Broker: fixedBroker(targets), Dir: files.Dir(testkit.Dir(t)), Running: true, Plugin: Plugin{Command: "/bin/false"}, Folder: home,
		Inherited: inherited.with(Parse(strings.Split(strings.ReplaceAll(variables, "~", home), ";"))),
	}
}

func target(provider, url string) client.Target {
	return client.Target{Name: provider, Service: client.Service{Provider: provider, URL: url}}
}

func changed(t client.Target, change func(*client.Target)) client.Target {
	change(&t)
	return t
}

var (
	cluster       = changed(target("kubernetes", "https://kube.example.com"), func(t *client.Target) { t.CAFile = os.DevNull })
	argocd        = target("argocd", "https://argocd.example.com")
	argocdProxied = changed(target("argocd", "http://127.0.0.1:8701"), func(t *client.Target) { t.Upstream = argocd.URL })
	argocdBelow   = target("argocd", "https://example.com/cd")
	forge         = target("forgejo", "https://git.example.com")
	forgeProxied  = changed(target("forgejo", "http://127.0.0.1:8702"), func(t *client.Target) { t.Upstream = forge.URL })
	vault         = target("vault", "https://vault.example.com")
	vaultLogin    = changed(vault, func(t *client.Target) { t.VaultRole = "a" })
)

const inPod = "KUBERNETES_SERVICE_HOST=10.0.0.1"

func mainTF(content string) string {
	return "-- main.tf --\n" + strings.ReplaceAll(content, ";", "\n") + "\n"
}

func stateBlock(arguments string) string {
	return mainTF(`terraform {;backend "kubernetes" {;` + arguments + `;};}`)
}

type checkCase struct {
	target                    client.Target
	variables, files, command string
	// want starts with the severity. It is empty when there must be no finding.
	want string
}

var machineCases = []checkCase{
	{cluster, "KUBE_CONFIG=x", "", "", "stop: KUBE_CONFIG is set"},
	{cluster, "KUBE_USERNAME=x", "", "", "stop: KUBE_USERNAME is set"},
	{cluster, "HELM_KUBEASUSER=x", "", "", "stop: HELM_KUBEASUSER is set"},
	{cluster, "KUBE_CLUSTER_CA_CERT_DATA=x", "", "", "stop: set ca_file on the target"},
	{cluster, "HELM_KUBETLS_SERVER_NAME=x", "", "", "stop: set tls_server_name"},
	{cluster, "HELM_KUBEINSECURE_SKIP_TLS_VERIFY=true", "", "", "stop: not verified"},
	{cluster, "KUBE_LOAD_CONFIG_FILE=false", "", "", "stop: KUBE_LOAD_CONFIG_FILE is set"},
	{cluster, "KUBE_CTX=kubernetes;KUBECONFIG=x;KUBE_CONFIG_PATH=x;HELM_KUBEINSECURE_SKIP_TLS_VERIFY=false;KUBE_PROXY_URL=x", "", "", ""},
	{cluster, "", "-- .kube/kuberc --\ndefaults: [{command: get, options: [{name: as, default: admin}]}]", "kubectl", "stop: a default for --as"},
	{cluster, "KUBERC=off", "-- .kube/kuberc --\ndefaults: [{options: [{name: as}]}]", "", ""},
	{changed(cluster, func(t *client.Target) { t.ClientCertFile, t.ClientKeyFile = os.DevNull, "/absent" }), "", "", "", "stop: cannot read the client certificate"},

	{argocd, "ARGOCD_OPTS=--grpc-web --auth-token secret-of-mine", "", "", "stop: remove --auth-token"},
	{argocd, "ARGOCD_OPTS='--server=other.example.com'", "", "", "stop: remove --server"},
	{argocd, "ARGOCD_OPTS=--insecure --grpc-web", "", "", "stop: remove --insecure"},
	{argocd, "ARGOCD_OPTS=--plaintext", "", "", "stop: remove --plaintext"},
	{argocd, "ARGOCD_OPTS=--port-forward-namespace argocd", "", "", "stop: remove --port-forward-namespace"},
	{argocd, "ARGOCD_OPTS=--header 'A: b,Token: secret-of-mine'", "", "", "stop: remove --header"},
	{argocd, "ARGOCD_OPTS=--server argocd.example.com --insecure=false --header 'X-Token: a' --config mine;ARGOCD_INSECURE=false", "", "", ""},
	{argocd, "ARGOCD_INSECURE=true", "", "", "stop: ARGOCD_INSECURE is set"},
	{argocd, "", "-- .config/argocd/config --\nrefresh-token: a", "", ""},
	{target("argocd", ""), "", "-- .config/argocd/config --\nrefresh-token: a", "", "stop: set url on the target"},
	{argocdBelow, "", "", "", "note: set proxy_addr"},

	{vault, "", "-- .vault-token --\nsecret-of-mine", "vault", "stop: .vault-token holds a login"},
	{vault, "", "-- .vault-token --\nsecret-of-mine", "kubectl", ""},
	{vault, "", "-- .vault-token --\nsecret-of-mine\n" + mainTF(`provider "vault" {}`), "tofu plan", "stop: .vault-token"},
	{vault, "", "-- .vault-token --\nsecret-of-mine\n" + mainTF(`resource "vault_mount" "a" {}`), "tofu plan", "stop: .vault-token"},
	{vault, "", "-- .vault-token --\nsecret-of-mine\n" + mainTF(`provider "vault" {;auth_login_jwt {};}`), "tofu plan", ""},
	{vault, "", "-- .vault --\ntoken_helper = \"/bin/helper\"", "", "stop: names a token helper"},
	{vault, "VAULT_CONFIG_PATH=/dev/null", "-- .vault --\ntoken_helper = \"/bin/helper\"", "", ""},
	{vault, "", "-- .vault --\n# token_helper = \"/bin/helper\"\n-- .vault-token --\n", "", ""},
	{changed(vault, func(t *client.Target) { t.Variables = Parse([]string{"VAULT_TOKEN={token}"}) }), "VAULT_TOKEN=mine", "-- .vault-token --\nmine", "", ""},
	{vaultLogin, "VAULT_TOKEN=mine", "-- .vault-token --\nmine", "", ""},
	{vault, "VAULT_AGENT_ADDR=x", "", "", "stop: VAULT_AGENT_ADDR"},
	{vault, "VAULT_SKIP_VERIFY=1", "", "", "stop: VAULT_SKIP_VERIFY"},
	{vault, "VAULT_SRV_LOOKUP=true", "", "", "stop: VAULT_SRV_LOOKUP"},
	{vault, "VAULT_TLS_SERVER_NAME=x", "", "", "stop: VAULT_TLS_SERVER_NAME"},
	{vault, `VAULT_HEADERS={"Authorization":"secret-of-mine"}`, "", "", "stop: VAULT_HEADERS"},
	{vault, "VAULT_ADDR=x;VAULT_CACERT=x;VAULT_NAMESPACE=x;VAULT_SKIP_VERIFY=false", "", "", ""},

	{forge, "", "-- .netrc --\nmachine a login b password c\r\nmachine\tGIT.example.com\r\nlogin me password secret-of-mine", "", "stop: .netrc has a login"},
	{forge, "NETRC=~/other", "-- other --\ndefault login me password secret-of-mine", "", "stop: other has a login"},
	{forge, "", "-- .netrc --\n# machine git.example.com\nmachine other.example.com login default password machine", "", ""},
	{forge, "", "-- .netrc --\nmachine git.example.com\n" + mainTF(`provider "forgejo" {}`), "tofu init", ""},
	{forgeProxied, "GIT_SSL_NO_VERIFY=1", "-- .netrc --\nmachine git.example.com", "", ""},
	{forge, "GIT_SSL_NO_VERIFY=", "", "", "stop: GIT_SSL_NO_VERIFY"},
	{forge, "GIT_SSL_CAINFO=/dev/null", "", "", ""},
	{changed(forge, func(t *client.Target) { t.CAFile = "check_test.go" }), "GIT_SSL_CAINFO=/dev/null", "", "git", "stop: GIT_SSL_CAINFO"},
	{forge, "GIT_CONFIG_COUNT=many", "", "", "stop: GIT_CONFIG_COUNT"},
	{changed(forge, func(t *client.Target) { t.TLSServerName = "a" }), "", "", "", "note: has tls_server_name"},

	{changed(vault, func(t *client.Target) { t.Variables = Parse([]string{"A={ca_file}"}) }), "", "", "", "stop: set ca_file"},
}

var rootCases = []checkCase{
	{cluster, inPod, mainTF(`provider "kubernetes" {};provider "helm" {}`), "", ""},
	{cluster, "", mainTF(`provider "kubernetes" { host = "https://KUBE.example.com:443/" }`), "", ""},
	{cluster, "", mainTF(`provider "kubernetes" { host = "https://kube.example.com.example.net" }`), "", "stop: main.tf:1 sets host to another server"},
	{cluster, "", mainTF(`provider "kubernetes" { host = "http://localhost:8001" }`), "", ""},
	{cluster, "", mainTF(`provider "kubernetes" { insecure = true }`), "", "warn: not verified"},
	{cluster, "", mainTF(`provider "helm" {;kubernetes { config_paths = var.x };}`), "", "stop: sets config_paths"},
	{cluster, "", mainTF(`provider "flux" { kubernetes = { config_paths = ["a"] } }`), "", "stop: sets config_paths"},
	{cluster, "", mainTF(`provider "kubectl" { config_paths = ["a"] }`), "", "stop: {KUBECONFIG: none}"},
	{cluster, "", mainTF(`provider "kubectl" {;host = var.a;token = var.b;}`), "", "stop: load_config_file = false"},
	{cluster, "", mainTF(`provider "kubectl" {;host = var.a;token = var.b;load_config_file = false;}`), "", ""},
	{changed(cluster, func(t *client.Target) { t.HTTPSProxy = "http://bastion" }), "",
		mainTF(`provider "kubernetes" {;host = var.a;token = var.b;cluster_ca_certificate = var.c;}`), "", "stop: would take the https_proxy"},
	{cluster, "", mainTF(`provider "kubernetes" { config_path = "" }`), "", ""},
	{changed(cluster, func(t *client.Target) { t.Variables = Parse([]string{"KUBE_CONFIG_PATH=none"}) }), inPod, mainTF(`resource "helm_release" "a" {}`), "", "stop: pod's ServiceAccount"},

	{cluster, "", stateBlock(""), "", ""},
	{cluster, inPod, stateBlock(`config_context = "kubernetes"`), "", ""},
	{cluster, inPod + ";KUBE_IN_CLUSTER_CONFIG=true", stateBlock(""), "", ""},
	{cluster, "KUBE_CONFIG_PATH=~/saved", stateBlock("") + "-- saved --\nargs: [exec-credential, kubernetes]", "", ""},
	{cluster, "", stateBlock(`config_paths = ["a"]`), "make apply", "stop: sets config_paths"},
	{cluster, "", stateBlock(`config_paths = ["a"]`), "kubectl get pods", ""},
	{cluster, "", stateBlock(`config_paths = ["a"]`), "tofu fmt", ""},
	{cluster, "", stateBlock(`config_paths = ["a"]`), "tofu init -backend=false", ""},
	{cluster, "", stateBlock(`config_paths = ["a"]`), "tofu -chdir=elsewhere plan", ""},
	{cluster, "", stateBlock(""), `/usr/bin/terraform init -backend-config=config_paths=["a"]`, "stop: with -backend-config"},
	{cluster, `TF_CLI_ARGS_init=-backend-config 'config_paths=["a"]'`, stateBlock(""), "sh", "stop: with -backend-config"},

	{argocd, "", mainTF(`provider "argocd" { plain_text = true }`), "", "stop: would hang"},
	{argocdProxied, "", mainTF(`provider "argocd" { plain_text = true }`), "", ""},
	{argocdProxied, "", mainTF(`provider "argocd" {}`), "", "stop: add plain_text = true"},
	{argocd, "", mainTF(`provider "argocd" { server_addr = "argocd.example.com:443" }`), "", ""},
	{argocd, "", mainTF(`provider "argocd" {;server_addr = "other:443";username = "a";}`), "", "stop: its own auth_token"},
	{argocd, "", mainTF(`provider "argocd" {;server_addr = "other:443";auth_token = var.a;}`), "", ""},
	{argocdBelow, "", mainTF(`provider "argocd" {}`), "", `stop: grpc_web_root_path = "cd"`},
	{forge, "", mainTF(`provider "forgejo" { host = "https://codeberg.example" }`), "", "stop: its own api_token"},
	{forge, "", mainTF(`provider "gitea" { base_url = "https://git.example.com/api/v1" }`), "", ""},
	{forge, "", mainTF(`provider "gitea" { base_url = "http://git.example.com" }`), "", "stop: its own token"},
	{vault, "", mainTF(`provider "vault" {;address = "https://other";auth_login_jwt { role = "a" };}`), "", "stop: sets address to another server"},
	{vault, "", mainTF(`provider "vault" {;address = "https://other";auth_login_jwt { jwt = var.a };}`), "", ""},
	{vaultLogin, "", mainTF(`provider "vault" {;address = "https://other";}`), "", "stop: sets address to another server"},
	{vaultLogin, "", mainTF(`provider "vault" {;auth_login_jwt { role = "a" };}`), "", "stop: remove auth_login_jwt"},
	{changed(vaultLogin, func(t *client.Target) { t.Upstream, t.URL = t.URL, "http://127.0.0.1:1" }), "", mainTF(`provider "vault" {;token = var.a;}`), "", "stop: takes only its key"},
}

// Check, which doctor shows, and Build, which run, env and the wrapper call, must agree.
func TestCheck(t *testing.T) {
	for _, c := range slices.Concat(machineCases, rootCases) {
		r := request(t, c.files, c.variables, c.target)
		var warnings []string
		r.Command, r.Warn = strings.Fields(c.command), func(message string) { warnings = append(warnings, message) }
		findings, err := Check(t.Context(), r)
		testkit.Check(t, err)
		_, err = Build(t.Context(), r)

		severity, words, _ := strings.Cut(c.want, ": ")
		found := slices.ContainsFunc(findings, func(f Finding) bool {
			return f.Severity == map[string]providers.Severity{"stop": providers.Stop, "warn": providers.Warn, "note": providers.Note}[severity] &&
				f.Hint != "" && f.Target == c.target.Name && strings.Contains(f.Message+" "+f.Hint, words)
		})
		leaks := slices.ContainsFunc(findings, func(f Finding) bool { return strings.Contains(f.Message+f.Hint, "secret-of") })
		if leaks || c.want == "" && len(findings) > 0 || c.want != "" && !found {
			t.Errorf("%+v: found %v", c, findings)
		}
		if fault.Is(err, client.BadRequest) != (severity == "stop") || (len(warnings) > 0) != (severity == "warn") {
			t.Errorf("%+v: Build returned %v and warned of %q", c, err, warnings)
		}
	}
}

func TestEachBlockIsCheckedAgainstItsOwnContext(t *testing.T) {
	staging := client.Target{Name: "staging", Service: client.Service{Provider: "kubernetes", URL: "https://staging.example.com"}}
	for arguments, want := range map[string]int{
		`config_context = "staging";host = "https://staging.example.com"`: 0,
		`config_context = "staging";host = "https://kube.example.com"`:    1,
		`host = "https://staging.example.com"`:                            1,
		`config_context = each.key;config_paths = ["a"]`:                  1,
	} {
		findings, err := Check(t.Context(), request(t, mainTF(`provider "kubernetes" {;`+arguments+`;}`), "", staging, cluster))
		if err != nil || len(findings) != want {
			t.Errorf("%s: got %v, %v", arguments, findings, err)
		}
	}
}

func TestStateMayNameOurKubeconfig(t *testing.T) {
	r := request(t, "", inPod, cluster)
	for _, argument := range []string{`config_path = "%"`, `config_paths = ["%"]`} {
		testkit.Write(t, filepath.Join(r.Folder, "main.tf"), "terraform {\nbackend \"kubernetes\" {\n"+strings.ReplaceAll(argument, "%", r.Dir.Kubeconfig())+"\n}\n}")
		if findings, err := Check(t.Context(), r); err != nil || len(findings) > 0 {
			t.Errorf("%s: got %v, %v", argument, findings, err)
		}
	}
}

// With no broker a proxied target has no address yet, but run would give it one.
func TestCheckWithoutARunningBroker(t *testing.T) {
	r := request(t, mainTF(`provider "argocd" {}`), "", changed(argocdProxied, func(t *client.Target) { t.URL, t.Variables = "", Parse([]string{"A={token_file}"}) }))
	r.Running = false
	if findings, err := Check(t.Context(), r); err != nil || len(findings) != 1 || !strings.Contains(findings[0].Hint, "plain_text") {
		t.Errorf("got %v, %v", findings, err)
	}
}

func TestOwnVariables(t *testing.T) {
	s3 := client.Target{Name: "s3", Service: client.Service{Provider: "generic", URL: "https://s3", Variables: Parse(strings.Split("FILE={token_file}\nBOTH=Bearer {token} at {url}\nS3_TOKEN=none", "\n"))}, TokenFile: "/run/{url}"}
	second := client.Target{Name: "second", Service: client.Service{Provider: "kubernetes", URL: "https://second", Variables: Parse(strings.Split("KUBE_CONFIG_PATH=none", "\n"))}}
	r := request(t, "", "", s3, cluster, second)
	setUp, err := Build(t.Context(), r)
	want := []string{"BOTH=Bearer secret-of-s3 at https://s3", "FILE=/run/{url}", "KUBECONFIG=" + r.Dir.Kubeconfig(), "S3_URL=https://s3"}
	if err != nil || !slices.Equal(setUp.Variables.List(), want) {
		t.Errorf("got %q, %v", setUp.Variables.List(), err)
	}
}
