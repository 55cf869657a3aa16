package tools

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
	"github.com/tokenbroker/tokenbroker/internal/tools/kubeconfig"
	"github.com/tokenbroker/tokenbroker/internal/tools/variables"
	"github.com/tokenbroker/tokenbroker/providers"
)

// serve answers on a socket as a broker does, with the token secret-of-NAME and the key key-of-NAME.
func serve(t *testing.T, targets []client.Target) files.Dir {
	dir := files.Dir(testkit.Dir(t))
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name, prefix := path.Base(r.URL.Path), "secret-of-"
		if strings.HasPrefix(r.URL.Path, "/v1/keys/") || kubeconfig.Named(targets, name).Upstream != "" {
			prefix = "key-of-"
		}
		_ = json.NewEncoder(w).Encode(struct {
			Targets []client.Target
			Token   string
		}{targets, prefix + name})
	}))
	testkit.Check(t, server.Listener.Close())
	server.Listener = testkit.Must(net.Listen("unix", dir.Socket()))
	server.Start()
	t.Cleanup(server.Close)
	return dir
}

// request is made in a new folder that is also the home folder, with the files of a txtar archive.
func request(t *testing.T, archive, inherited string, targets ...client.Target) Request {
	t.Helper()
	home, dir := testkit.Dir(t), serve(t, targets)
	t.Chdir(home)
	testkit.Check(t, txtar.Write(txtar.Parse([]byte(archive)), home))
	base := variables.Environment{"HOME": home, "PATH": os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM": "1"}
	return Request{
		Broker: client.Client{Dir: string(dir)}, Dir: dir, Running: true, Plugin: kubeconfig.Plugin{Command: "/bin/false"},
		Inherited: base.With(variables.Parse(strings.Split(strings.ReplaceAll(inherited, "~", home), ";"))),
		Warn:      func(string) {},
	}
}

func named(name, provider, url string) client.Target {
	return client.Target{Name: name, Service: client.Service{Provider: provider, URL: url}}
}

func direct(provider, url string) client.Target { return named(provider, provider, url) }

func changed(t client.Target, change func(*client.Target)) client.Target {
	change(&t)
	return t
}

func own(t client.Target, templates string) client.Target {
	t.Variables = variables.Parse(strings.Split(templates, ";"))
	return t
}

// proxied has the proxy that a broker opens by default, and onlyKey is a static target or one with a proxy_addr.
func proxied(t client.Target) client.Target {
	t.Proxy, t.ProxyCAFile = "127.0.0.1:8701", "/proxy-ca/a.pem"
	return t
}

func onlyKey(t client.Target) client.Target { return variables.ThroughProxy(proxied(t)) }

var (
	cluster    = changed(direct("kubernetes", "https://kube.example.com"), func(t *client.Target) { t.CAFile = os.DevNull })
	argocd     = direct("argocd", "https://argocd.example.com")
	forge      = direct("forgejo", "https://git.example.com")
	vault      = direct("vault", "https://vault.example.com")
	vaultLogin = changed(vault, func(t *client.Target) { t.VaultRole = "a" })
)

const inPod = "KUBERNETES_SERVICE_HOST=10.0.0.1"

func mainTF(content string) string {
	return "-- main.tf --\n" + strings.ReplaceAll(content, ";", "\n") + "\n"
}

func stateBlock(arguments string) string {
	return mainTF(`terraform {;backend "kubernetes" {;` + arguments + `;};}`)
}

type checkCase struct {
	target           client.Target
	inherited, files string
	// command is `tofu plan` if it is empty.
	command string
	// want is "stop: WORDS", "warn: WORDS", or the variables that the command gets, separated by semicolons.
	want string
}

func (c checkCase) try(t *testing.T, others ...client.Target) {
	t.Helper()
	r := request(t, c.files, c.inherited, append(others, c.target)...)
	var said []string
	r.Command = strings.Fields(cmp.Or(c.command, "tofu plan"))
	r.Warn = func(message string) { said = append(said, "warn: "+message) }
	checks, err := Check(t.Context(), r, nil)
	testkit.Check(t, err)
	environment, err := ChildEnvironment(t.Context(), r, nil)
	if err != nil {
		said = append(said, "stop: "+err.Error()+"; "+fault.From(err).Hint)
	}
	severity, words, isProblem := strings.Cut(c.want, ": ")
	if !isProblem {
		for name, value := range variables.Parse(strings.Split(c.want, ";")) {
			if environment[name] != value || len(said) > 0 {
				t.Errorf("%+v: %s is %q, after %q", c, name, environment[name], said)
			}
		}
	}
	switch all := strings.Join(said, "\n"); {
	case isProblem != (all != ""), isProblem && !strings.HasPrefix(all, severity), !strings.Contains(all, words):
		t.Errorf("%+v: said %q", c, said)
	case strings.Contains(all, "secret-of"), err != nil && !fault.Is(err, fault.BadRequest):
		t.Errorf("%+v: failed with %v", c, err)
	case c.command == "" && isProblem != (len(checks) > 0):
		t.Errorf("%+v: doctor disagrees, with %v", c, checks)
	}
}

func TestWhatIsOnTheMachine(t *testing.T) {
	withCertificate := changed(cluster, func(t *client.Target) { t.ClientCertFile, t.ClientKeyFile = os.DevNull, "/absent" })
	forgeWithCertificate := changed(forge, func(t *client.Target) { t.ClientCertFile, t.ClientKeyFile = os.DevNull, os.DevNull })
	api := named("api", "generic", "https://api")
	withCA := changed(argocd, func(t *client.Target) { t.CAFile = "/ca.pem" })
	inNamespace := changed(vaultLogin, func(t *client.Target) { t.VaultNamespace = "team" })
	s3 := changed(own(named("s3", "generic", ""), "AWS_WEB_IDENTITY_TOKEN_FILE={token_file}"), func(t *client.Target) { t.TokenFile = "/t" })
	for _, c := range []checkCase{
		{cluster, "KUBE_CONFIG=x", "", "", "stop: KUBE_CONFIG is set"},
		{cluster, "KUBE_USERNAME=x", "", "", "stop: KUBE_USERNAME is set"},
		{cluster, "HELM_KUBEASUSER=x", "", "", "stop: HELM_KUBEASUSER is set"},
		{cluster, "KUBE_CLUSTER_CA_CERT_DATA=x", "", "", "stop: set its ca_file"},
		{cluster, "HELM_KUBETLS_SERVER_NAME=x", "", "", "stop: tls_server_name"},
		{cluster, "HELM_KUBEINSECURE_SKIP_TLS_VERIFY=true", "", "", "stop: the TLS check"},
		{cluster, "KUBE_LOAD_CONFIG_FILE=false", "", "", "stop: KUBE_LOAD_CONFIG_FILE is set"},
		{cluster, "KUBE_CTX=kubernetes;KUBECONFIG=x;HELM_KUBEINSECURE_SKIP_TLS_VERIFY=false;KUBE_PROXY_URL=x", "", "", ""},
		{cluster, "KUBE_INSECURE=true", "", "", "stop: the TLS check"},
		{cluster, "KUBE_INSECURE=false", "", "", ""},
		{cluster, "KUBERC=~/mine", "", "kubectl", "KUBERC=off"},
		{withCertificate, "", "", "", "stop: cannot read the client certificate"},

		{proxied(withCA), "", "", "argocd",
			"ARGOCD_AUTH_TOKEN=key-of-argocd;ARGOCD_SERVER=127.0.0.1:8701;SSL_CERT_DIR=/etc/ssl/certs:/etc/pki/tls/certs:/proxy-ca"},
		{proxied(argocd), "SSL_CERT_DIR=/mine:/proxy-ca", "", "", "SSL_CERT_DIR=/mine:/proxy-ca"},
		{withCA, "", "", "sh", "ARGOCD_AUTH_TOKEN=secret-of-argocd;ARGOCD_SERVER=argocd.example.com:443;SSL_CERT_DIR="},
		{argocd, "ARGOCD_INSECURE=true", "", "", "stop: ARGOCD_INSECURE is set"},
		{argocd, "ARGOCD_INSECURE=true", "", "argocd", "stop: ARGOCD_INSECURE is set"},
		{argocd, "ARGOCD_INSECURE=true", "", "sh", "stop: ARGOCD_INSECURE is set"},
		{argocd, "ARGOCD_INSECURE=true", "", "kubectl", ""},
		{proxied(argocd), "ARGOCD_INSECURE=true", "", "", ""},
		{proxied(argocd), "ARGOCD_AUTH_PASSWORD=x", "", "", "stop: ARGOCD_AUTH_PASSWORD is set"},
		{own(proxied(argocd), "A={token} at {url}"), "", "", "", "A=secret-of-argocd at https://argocd.example.com;ARGOCD_AUTH_TOKEN=key-of-argocd"},
		{own(onlyKey(argocd), "A={token} at {url}"), "", "", "", "A=key-of-argocd at http://127.0.0.1:8701"},
		{own(proxied(argocd), "ARGOCD_AUTH_TOKEN={token}"), "", "", "", "ARGOCD_AUTH_TOKEN=key-of-argocd"},

		{vault, "", "-- .vault-token --\nmine", "vault", "VAULT_TOKEN=" + providers.NoToken + ";BAO_TOKEN="},
		{vault, "BAO_TOKEN=mine", "", "bao", "BAO_TOKEN=" + providers.NoToken},
		{vault, "VAULT_TOKEN=mine", "", "", "stop: VAULT_TOKEN is set"},
		{own(vault, "VAULT_TOKEN={token}"), "VAULT_TOKEN=mine", "", "", "VAULT_TOKEN=secret-of-vault"},
		{proxied(inNamespace), "VAULT_TOKEN=mine;BAO_TOKEN=mine;BAO_ADDR=;BAO_NAMESPACE=x", "", "",
			"VAULT_TOKEN=key-of-vault;BAO_TOKEN=key-of-vault;BAO_ADDR=http://127.0.0.1:8701;VAULT_NAMESPACE=team;BAO_NAMESPACE=team"},
		{vault, "VAULT_AGENT_ADDR=x", "", "", "stop: VAULT_AGENT_ADDR"},
		{vault, "BAO_AGENT_ADDR=x", "", "", "stop: BAO_AGENT_ADDR"},
		{vault, "VAULT_SKIP_VERIFY=1", "", "", "stop: VAULT_SKIP_VERIFY"},
		{vault, "BAO_SKIP_VERIFY=1", "", "", "stop: BAO_SKIP_VERIFY"},
		{vault, "VAULT_SRV_LOOKUP=true", "", "", "stop: VAULT_SRV_LOOKUP"},
		{vault, "VAULT_TLS_SERVER_NAME=x", "", "", "stop: VAULT_TLS_SERVER_NAME"},
		{vault, `VAULT_HEADERS={"Authorization":"secret-of-mine"}`, "", "", "stop: VAULT_HEADERS"},
		{proxied(vaultLogin), "VAULT_PROXY_ADDR=x", "", "", "stop: https_proxy"},
		{vault, "VAULT_ADDR=x;VAULT_CACERT=x;VAULT_NAMESPACE=x;VAULT_SKIP_VERIFY=false", "", "", "VAULT_NAMESPACE=x"},
		{own(vault, "A={ca_file}"), "", "", "", "stop: set ca_file"},

		{forge, "GIT_CONFIG_COUNT=many", "", "tofu init", "stop: GIT_CONFIG_COUNT"},
		{forge, "GIT_CONFIG_COUNT=many", "", "", "warn: GIT_CONFIG_COUNT"},
		{forge, "GIT_CONFIG_COUNT=many", "", "kubectl", ""},
		{forgeWithCertificate, "GIT_SSL_CERT=mine", "", "git", "stop: GIT_SSL_CERT is set"},
		{forgeWithCertificate, "GIT_SSL_CERT=" + os.DevNull, "", "git", ""},
		{proxied(forgeWithCertificate), "GIT_SSL_CERT=mine", "", "git", ""},
		{forge, "GIT_SSL_CERT=mine", "", "git", ""},
		{onlyKey(api), "http_proxy=http://company;NO_PROXY=a", "", "curl", "no_proxy=a,127.0.0.1;NO_PROXY=a,127.0.0.1"},
		{onlyKey(api), "http_proxy=http://company;no_proxy=127.0.0.1", "", "curl", "no_proxy=127.0.0.1"},
		{api, "http_proxy=http://company", "", "curl", "no_proxy="},
		{own(onlyKey(api), "A={token}"), "", "", "", "warn: proxy_addr: none"},
		{s3, "AWS_ACCESS_KEY_ID=x", "", "", "stop: AWS_ACCESS_KEY_ID"},
		{named("s3", "generic", ""), "AWS_ACCESS_KEY_ID=x", "", "", ""},
	} {
		c.try(t)
	}
}

func TestRootsThatNameAService(t *testing.T) {
	const (
		key      = "VAULT_TOKEN=key-of-vault;VAULT_ADDR=http://127.0.0.1:8701"
		token    = "VAULT_TOKEN=secret-of-vault;VAULT_ADDR=https://vault.example.com"
		variable = `variable "a" {};provider "vault" { address = var.a }`
		withJWT  = `variable "a" {};provider "vault" {;address = var.a;auth_login_jwt { role = "a" };}`
		ownLogin = `provider "vault" {;alias = "b";address = "https://other";token = file("t");}`
		toOwn    = "tofu plan -var a=https://VAULT.example.com:443/"
		toOther  = "tofu plan -var a=https://vault.example.com.example.net"
		password = `provider "argocd" {;server_addr = "other:443";username = "a";password = file("b");}`
		openbao  = `terraform {;encryption {;key_provider "openbao" "a" { address = "https://other" };};}`
	)
	withCA := func(t client.Target) client.Target { return changed(t, func(t *client.Target) { t.CAFile = "/ca" }) }
	role, below := proxied(vaultLogin), direct("argocd", "https://example.com/cd")
	for _, c := range []checkCase{
		{role, "", mainTF(`provider "vault" {}`), "", key},
		{role, "", mainTF(variable), toOwn, token},
		{role, "TF_VAR_a=http://127.0.0.1:8701", mainTF(variable), "", key},
		{role, "", mainTF(variable), toOther, "stop: sets address to another server"},
		{role, "", mainTF(variable), "", "warn: gets only the key"},
		{vaultLogin, "", mainTF(variable), "", "stop: only OpenTofu can work out"},
		{role, "", mainTF(variable + `;provider "vault" {;alias = "b";address = "https://vault.example.com";}`), "", "stop: only OpenTofu can work out"},
		{role, "", mainTF(variable + ";" + ownLogin), toOwn, "stop: only OpenTofu can work out"},
		{role, "", mainTF(`provider "vault" {};` + ownLogin), "", key},
		{vaultLogin, "", mainTF(ownLogin), "", "VAULT_TOKEN=" + providers.NoToken},
		{role, "", mainTF(`provider "vault" { token = "mine" }`), "", token},
		{onlyKey(vaultLogin), "", mainTF(variable), toOwn, "stop: whose token is never handed out"},
		{role, "", mainTF(withJWT), toOwn, "stop: remove auth_login_jwt"},
		{role, "", mainTF(openbao), "tofu output", "stop: key_provider \"openbao\" at main.tf:3 sets address"},
		{role, "", mainTF(variable), "tofu output", key},
		{role, "", mainTF(`provider "vault" {;_ { address = "https://other" };}`), "", "stop: sets address to another server"},
		{vault, "", mainTF(withJWT), toOwn, "TERRAFORM_VAULT_AUTH_JWT=secret-of-vault"},
		{vault, "", mainTF(withJWT), toOther, "stop: sets address to another server"},
		{vault, "", mainTF(withJWT), "/opt/tofu-1.11 plan", "stop: only OpenTofu can work out"},
		{vault, "", mainTF(withJWT), "", "stop: only OpenTofu can work out"},
		{vault, "", mainTF(`provider "vault" {;address = "https://other";token = "a";auth_login_jwt {};}`), "", "stop: another server"},
		{vault, "", mainTF(`provider "vault" {;address = "https://other";auth_login_jwt { jwt = "mine" };}`), "", ""},
		{vault, "", mainTF(`resource "vault_mount" "a" {}`), "", "stop: set vault_role"},
		{vault, "", "-- a.tftest.hcl --\nprovider \"vault\" {\naddress = \"https://other\"\nauth_login_jwt {}\n}", "tofu test", "stop: a.tftest.hcl:1"},
		{vaultLogin, "", mainTF(`provider "vault" { skip_tls_verify = true }`), "", "warn: not verified"},

		{proxied(argocd), "", mainTF(`provider "argocd" { plain_text = true }`), "", "ARGOCD_AUTH_TOKEN=key-of-argocd"},
		{argocd, "", mainTF(`provider "argocd" { plain_text = true }`), "", "stop: would hang"},
		{direct("argocd", "http://argocd"), "", mainTF(`provider "argocd" {}`), "", "stop: add plain_text = true"},
		{proxied(argocd), "", mainTF(`provider "argocd" { server_addr = "argocd.example.com:443" }`), "",
			"ARGOCD_AUTH_TOKEN=secret-of-argocd;ARGOCD_SERVER=argocd.example.com:443;ARGOCD_OPTS=--config ''"},
		{proxied(argocd), "", mainTF(`provider "argocd" { server_addr = "other:443" }`), "", "stop: its own auth_token"},
		{proxied(argocd), "", mainTF(password), "", "ARGOCD_AUTH_TOKEN="},
		{argocd, "", mainTF(password), "", "ARGOCD_AUTH_TOKEN="},
		{argocd, "", mainTF(password + `;provider "argocd" { alias = "b" }`), "", "stop: has a login of its own, which the token"},
		{proxied(argocd), "", mainTF(`provider "argocd" { use_local_config = true }`), "", "ARGOCD_AUTH_TOKEN=;ARGOCD_SERVER="},
		{argocd, "", mainTF(`provider "argocd" { port_forward = true }`), "", "stop: only OpenTofu can work out"},
		{below, "", mainTF(`provider "argocd" { server_addr = "example.com:443" }`), "", `stop: grpc_web_root_path = "cd"`},
		{withCA(argocd), "", mainTF(`provider "argocd" {}`), "", "warn: name the CA in cert_file"},
		{withCA(argocd), "", mainTF(`provider "argocd" { cert_file = "/ca" }`), "", ""},
		{proxied(withCA(argocd)), "", mainTF(`provider "argocd" { plain_text = true }`), "", ""},
		{proxied(withCA(forge)), "", mainTF(`provider "forgejo" { host = "https://git.example.com" }`), "", "warn: uses no proxy"},
		{withCA(vaultLogin), "", mainTF(`provider "vault" {}`), "", "VAULT_CACERT=/ca"},
		{direct("argocd", ""), "", mainTF(`provider "argocd" { server_addr = "any:443" }`), "", "ARGOCD_AUTH_TOKEN=secret-of-argocd"},

		{onlyKey(forge), "", mainTF(`provider "forgejo" {}`), "", "FORGEJO_API_TOKEN=key-of-forgejo"},
		{onlyKey(forge), "", mainTF(`provider "forgejo" { host = "https://git.example.com" }`), "", "stop: whose token is never handed out"},
		{onlyKey(forge), "", mainTF(`provider "forgejo" { api_token = "mine" }`), "",
			"FORGEJO_HOST=https://git.example.com;FORGEJO_API_TOKEN=" + providers.NoToken},
		{onlyKey(forge), "", mainTF(`provider "gitea" {;base_url = data.a.b.c;username = "a";password = "b";}`), "", "GITEA_TOKEN="},
		{forge, "", mainTF(`provider "forgejo" { host = "https://codeberg.example" }`), "", "stop: its own api_token"},
		{forge, "", mainTF(`provider "gitea" { base_url = "https://git.example.com/api/v1" }`), "", "GITEA_TOKEN=secret-of-forgejo"},
		{forge, "", mainTF(`provider "gitea" { base_url = "http://git.example.com" }`), "", "stop: its own token"},
	} {
		c.try(t)
	}
	if runtime.GOOS == "linux" {
		checkCase{proxied(argocd), "", mainTF(`provider "argocd" {}`), "", "ARGOCD_AUTH_TOKEN=key-of-argocd"}.try(t)
	}
}

func TestRootsThatNameACluster(t *testing.T) {
	bastion := changed(cluster, func(t *client.Target) { t.HTTPSProxy = "http://bastion" })
	noURL, paths := direct("kubernetes", ""), stateBlock(`config_paths = ["a"]`)
	for _, c := range []checkCase{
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
		{bastion, "", mainTF(`provider "kubernetes" {;host = var.a;token = var.b;cluster_ca_certificate = var.c;}`), "", "stop: would take the CA, proxy or server name"},
		{cluster, "", mainTF(`provider "kubernetes" { config_path = "" }`), "", ""},
		{cluster, inPod, mainTF(`variable "a" { default = "" };provider "kubernetes" { config_path = var.a }`), "", "stop: pod's ServiceAccount"},
		{cluster, inPod, mainTF(`provider "kubernetes" { config_path = data.a.b.c }`), "", "stop: pod's ServiceAccount"},
		{cluster, inPod, mainTF(`provider "kubernetes" { config_path = "${path.module}/config" }`), "", ""},
		{cluster, inPod, mainTF(`provider "kubernetes" { config_path = pathexpand("~/.kube/config") }`), "", ""},
		{own(cluster, "KUBE_CONFIG_PATH=none"), inPod, mainTF(`resource "helm_release" "a" {}`), "", "stop: pod's ServiceAccount"},
		{cluster, "KUBE_CONFIG_PATH=~/mine", mainTF(`provider "kubernetes" { config_context = "nas" }`), "", `stop: context "nas", which is no target`},
		{noURL, "KUBE_CONFIG_PATH=~/mine", mainTF(`provider "kubernetes" {}`), "", "stop: chooses no cluster"},
		{noURL, "", paths, "", "KUBE_CONFIG_PATH="},

		{cluster, "", stateBlock(""), "", ""},
		{cluster, inPod, stateBlock(""), "", "stop: would move from the pod's own"},
		{cluster, inPod, stateBlock(`config_context = "kubernetes"`), "", ""},
		{cluster, inPod + ";KUBE_IN_CLUSTER_CONFIG=true", stateBlock(""), "", ""},
		{cluster, "KUBE_CONFIG_PATH=~/mine", stateBlock(""), "", "stop: takes its cluster from your KUBE_CONFIG_PATH"},
		{cluster, "KUBE_CONFIG_PATH=~/saved", stateBlock("") + "-- saved --\nargs: [exec-credential, kubernetes]", "", ""},
		{cluster, "", paths, "tofu state list", "stop: sets config_paths"},
		{cluster, "", paths, "make apply", ""},
		{cluster, "", paths, "tofu fmt", ""},
		{cluster, "", paths, "tofu init -backend=false", ""},
		{cluster, "", paths, "tofu -chdir=elsewhere plan", ""},
		{cluster, "", stateBlock(""), `/usr/bin/terraform init -backend-config=config_paths=["a"]`, "stop: with -backend-config"},
		{cluster, `TF_CLI_ARGS_init=-backend-config 'config_paths=["a"]'`, stateBlock(""), "tofu init", "stop: with -backend-config"},
	} {
		c.try(t)
	}
}

func TestEachBlockIsCheckedAgainstItsOwnContext(t *testing.T) {
	staging := named("staging", "kubernetes", "https://staging.example.com")
	for arguments, want := range map[string]string{
		`config_context = "staging";host = "https://staging.example.com"`: "",
		`config_context = "staging";host = "https://kube.example.com"`:    "stop: another server",
		`host = "https://staging.example.com"`:                            "stop: another server",
		`config_context = each.key;config_paths = ["a"]`:                  "stop: config_paths",
	} {
		checkCase{cluster, "", mainTF(`provider "kubernetes" {;` + arguments + `;}`), "", want}.try(t, staging)
	}
}

func TestOfSeveralClustersFromAHubTheRootChooses(t *testing.T) {
	granted := func(name string) client.Target {
		return changed(named(name, "kubernetes", "https://"+name), func(t *client.Target) { t.Unlisted = true })
	}
	empty, chooses := mainTF(`provider "kubernetes" {}`), mainTF(`provider "kubernetes" { config_context = "staging" }`)
	checkCase{granted("staging"), "", empty, "", ""}.try(t)
	checkCase{granted("staging"), "", empty, "", "stop: choose one with config_context"}.try(t, granted("production"))
	checkCase{granted("staging"), "", stateBlock(""), "", "stop: choose one with config_context"}.try(t, granted("production"))
	checkCase{granted("staging"), "", chooses, "", ""}.try(t, granted("production"))
}

func TestAToolWithNoChosenTargetLeadsNowhere(t *testing.T) {
	const persons = "ARGOCD_SERVER=mine;ARGOCD_AUTH_TOKEN=mine"
	want := "ARGOCD_SERVER=choose-one-argocd-target.invalid:443;ARGOCD_AUTH_TOKEN=;ARGOCD_OPTS=--config '';A_TOKEN=secret-of-a"
	checkCase{named("a", "argocd", "https://a"), persons, "", "argocd", want}.try(t, named("b", "argocd", "https://b"))
	checkCase{named("a", "argocd", "https://a"), "ARGOCD_INSECURE=true", "", "kubectl", ""}.try(t, named("b", "argocd", "https://b"))
	checkCase{named("a", "vault", "https://a"), "", "", "vault", "VAULT_TOKEN=" + providers.NoToken}.try(t, named("b", "vault", "https://b"))
}

func TestAnotherGrantDoesNotRedirectATool(t *testing.T) {
	granted := func(t client.Target) client.Target { return changed(t, func(t *client.Target) { t.Unlisted = true }) }
	staging := granted(named("staging", "vault", "https://staging"))
	checkCase{staging, "", "", "vault", "VAULT_ADDR=https://staging"}.try(t)
	checkCase{granted(vault), "", "", "vault", "VAULT_ADDR=https://choose-one-vault-target.invalid;VAULT_TOKEN=" + providers.NoToken}.try(t, staging)
	checkCase{vault, "", "", "vault", "VAULT_ADDR=https://vault.example.com"}.try(t, staging)
}

func TestPastALimitNoTokenIsGiven(t *testing.T) {
	deep := mainTF("locals { a = " + strings.Repeat("(", 300_000) + " }")
	for _, c := range []checkCase{
		{vaultLogin, "", deep, "", "stop: main.tf nests more than 10000 levels deep"},
		{cluster, "", deep, "", "stop: main.tf nests more than 10000 levels deep"},
		{proxied(vaultLogin), "", deep, "", "VAULT_TOKEN=key-of-vault"},
		{vaultLogin, "", deep, "true", ""},
		{named("a", "generic", ""), "", deep, "", ""},
	} {
		c.try(t)
	}
}

func TestStateMayNameOurKubeconfig(t *testing.T) {
	r := request(t, "", inPod, cluster)
	for argument, stops := range map[string]bool{
		`config_path = "%"`: false, `config_paths = ["%"]`: false,
		`config_paths = ["mine", "%"]`: true, `config_paths = ["%", "mine"]`: true,
	} {
		content := "terraform {\nbackend \"kubernetes\" {\n" + strings.ReplaceAll(argument, "%", r.Dir.Kubeconfig()) + "\n}\n}"
		testkit.Write(t, filepath.Join(r.Inherited["HOME"], "main.tf"), content)
		if checks, err := Check(t.Context(), r, nil); err != nil || stops != (len(checks) > 0) {
			t.Errorf("%s: got %v, %v", argument, checks, err)
		}
	}
}

// With no broker a target has no proxy and no file yet, but run would give it both.
func TestCheckWithoutARunningBroker(t *testing.T) {
	r := request(t, mainTF(`provider "argocd" { plain_text = true }`), "", own(argocd, "A={token_file}"))
	if checks, err := Check(t.Context(), r, []target.Spec{{Service: argocd.Service}}); err != nil || len(checks) > 0 {
		t.Errorf("got %v, %v", checks, err)
	}
	r = request(t, mainTF(`provider "forgejo" { host = "https://git.example.com" }`), "", forge)
	static := target.Spec{Service: forge.Service, Credential: target.Credential{Kind: target.Static}}
	checks, err := Check(t.Context(), r, []target.Spec{static})
	if err != nil || len(checks) != 1 || !strings.Contains(checks[0].Message, "never handed out") {
		t.Errorf("for a static target: got %v, %v", checks, err)
	}
}

func TestOwnVariables(t *testing.T) {
	s3 := own(named("s3", "generic", "https://s3"), "FILE={token_file};BOTH=Bearer {token} at {url};S3_TOKEN=none")
	s3.TokenFile = "/run/{url}"
	r := request(t, "", "", s3, cluster, own(named("second", "kubernetes", "https://second"), "KUBE_CONFIG_PATH=none"))
	t.Setenv("PATH", "") // Without OpenTofu there is no wrapper.
	setUp, err := Build(t.Context(), r)
	want := []string{"BOTH=Bearer secret-of-s3 at https://s3", "FILE=/run/{url}", "KUBECONFIG=" + r.Dir.Kubeconfig(), "KUBERC=off", "S3_URL=https://s3"}
	if err != nil || !slices.Equal(setUp.Variables.List(), want) {
		t.Errorf("got %q, %v", setUp.Variables.List(), err)
	}
}

func TestTheKeyIsAmongTheSecretsInEachFormThatGitGets(t *testing.T) {
	setUp, err := Build(t.Context(), request(t, "", "", onlyKey(forge)))
	basic := base64.StdEncoding.EncodeToString([]byte("tokenbroker:key-of-forgejo"))
	if err != nil || !slices.Contains(setUp.Secrets, "key-of-forgejo") || !slices.Contains(setUp.Secrets, basic) {
		t.Errorf("got %q, %v", setUp.Secrets, err)
	}
}
