package tofu_test

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// A launcher starts a shell script in one of the three ways that lead to the wrapper.
type launcher func(t *testing.T, broker *harness.Broker, script string) harness.Command

var launchers = map[string]launcher{
	"run": func(t *testing.T, broker *harness.Broker, script string) harness.Command {
		return broker.Command(t, "run", "--", "sh", "-ec", script)
	},
	"wrapper": func(_ *testing.T, broker *harness.Broker, script string) harness.Command {
		return harness.Command{Path: "sh", Args: []string{"-ec", "PATH=" + broker.Dir + "/bin:$PATH; " + script}}
	},
	"env": func(t *testing.T, broker *harness.Broker, script string) harness.Command {
		return harness.Command{Path: "sh", Args: []string{"-ec", `variables=$("$0" env); eval "$variables"; ` + script, harness.Tokenbroker(t)}}.
			WithEnv("TOKENBROKER_DIR=" + broker.Dir)
	},
}

// A serverCase is a root in the folder x. $OWN is the target's address, and $OTHER that of another server.
type serverCase struct {
	// withJWT gives the target no vault_role, so that it has no proxy.
	withJWT bool
	root    string
	// files are more files of the root, and env is what the person has set.
	files map[string]string
	env   []string
	// script is an apply if it is empty.
	script string
	// want is in what the script prints. wantKey means that the other server is reached, with the key.
	want    string
	wantKey bool
}

const (
	asTarget  = "policies = default,vault-config"
	elsewhere = "to another server"
	unknown   = "only OpenTofu can work out"

	byVariable = "variable \"a\" {}\nprovider \"vault\" { address = var.a }\n"
	jwtLogin   = "skip_child_token = true\nauth_login_jwt { role = \"vault-config\" }\n}\n"
	byJWT      = "variable \"a\" {}\nprovider \"vault\" {\naddress = var.a\n" + jwtLogin
	// whoAmI prints the policies of the token that the provider ends up with.
	whoAmI = `data "vault_generic_secret" "self" { path = "auth/token/lookup-self" }
output "a" { value = nonsensitive("policies = ${join(",", jsondecode(data.vault_generic_secret.self.data_json).policies)}") }
`
	// The key provider inside OpenTofu is OpenBao's client.
	encrypted = `terraform {
  encryption {
    key_provider "openbao" "a" {
      key_name = "a"
      %s
    }
    method "aes_gcm" "a" { keys = key_provider.openbao.a }
    state { method = method.aes_gcm.a }
  }
}
`
	apply = "tofu -chdir=x apply -auto-approve"
)

var serverCases = map[string]serverCase{
	"an empty block":              {root: `provider "vault" {}`, env: []string{"VAULT_ADDR=$OTHER", "VAULT_TOKEN=$PERSON"}, want: asTarget},
	"own address as text":         {root: `provider "vault" { address = "$OWN" }`, want: asTarget},
	"own address in a saved plan": {root: byVariable, script: "cd x; tofu plan -out=p -var a=$OWN; tofu apply p", want: asTarget},
	"own address from varsFrom":   {root: byVariable, files: map[string]string{"generated.auto.tfvars.json": `{"a": "$OWN"}`}, want: asTarget},
	"another in a variable":       {root: byVariable, env: []string{"TF_VAR_a=$OTHER"}, want: elsewhere},
	"another in the _ block":      {root: "provider \"vault\" {\n_ { address = \"$OTHER\" }\n}", want: elsewhere},
	"another from a function":     {root: `provider "vault" { address = lower("$OTHER") }`, want: unknown, wantKey: true},
	"another beside our own": {
		root: "provider \"vault\" { address = lower(\"$OTHER\") }\nprovider \"vault\" {\nalias = \"b\"\naddress = \"$OWN\"\n}", want: unknown,
	},
	"another in a test": {
		files: map[string]string{"a.tftest.hcl": "provider \"vault\" { address = \"$OTHER\" }\nrun \"a\" {}"}, script: "tofu -chdir=x test", want: elsewhere,
	},
	"another in a key provider": {root: fmt.Sprintf(encrypted, `address = "$OTHER"`), want: elsewhere},
	"OpenBao's variables":       {root: fmt.Sprintf(encrypted, ""), env: []string{"BAO_ADDR=$OTHER", "BAO_TOKEN=$PERSON"}, want: "Code: 403"},

	"JWT, own address":            {withJWT: true, root: byJWT, script: apply + " -var a=$OWN", want: asTarget},
	"JWT, another":                {withJWT: true, root: byJWT, script: apply + " -var a=$OTHER", want: elsewhere},
	"JWT, another in a function":  {withJWT: true, root: "provider \"vault\" {\naddress = lower(\"$OTHER\")\n" + jwtLogin, want: unknown},
	"JWT, and a block without it": {withJWT: true, root: `provider "vault" {}`, want: "has no login"},
	"JWT, and the person's CLI": {
		withJWT: true, root: "provider \"vault\" {\n" + jwtLogin + "resource \"terraform_data\" \"a\" {\nprovisioner \"local-exec\" { command = \"vault token lookup\" }\n}",
		want: "Code: 403",
	},
}

// Each case runs with the person's own root token in ~/.vault-token.
func TestNoOtherServerSeesATokenAndNoToolActsAsThePerson(t *testing.T) {
	vault, issuer := harness.StartVault(t), harness.StartIssuer(t)
	settings := append(issuer.Site.Env(t, issuer.Grant(harness.VaultWriter, "vault")), "TOKENBROKER_INSTALL=true")
	vault.Trust(t, issuer.Site)
	vault.AddRole(t, "vault-config")
	brokers := map[bool]*harness.Broker{
		false: harness.StartBroker(t, fmt.Sprintf("targets: {vault: {url: %q, vault_role: vault-config}}", vault.URL), settings...),
		true:  harness.StartBroker(t, fmt.Sprintf("targets: {vault: {url: %q}}", vault.URL), settings...),
	}
	initialized := harness.TempDir(t)
	harness.WriteFile(t, initialized, "main.tf", whoAmI)
	tofu := harness.Tofu(t, initialized, "init")
	tofu.Output(t)
	path := "PATH=" + filepath.Dir(harness.Tool(t, "tofu")) + ":" + filepath.Dir(harness.Tool(t, "vault")) + ":" + os.Getenv("PATH")

	for name, c := range serverCases {
		for way, launch := range launchers {
			t.Run(name+"/"+way, func(t *testing.T) {
				t.Parallel()
				var seen testkit.Log
				other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					request, _ := httputil.DumpRequest(r, true)
					_, _ = seen.Write(request)
					w.WriteHeader(http.StatusForbidden)
				}))
				defer other.Close()
				fill := strings.NewReplacer("$OWN", vault.URL, "$OTHER", other.URL, "$PERSON", vault.RootToken).Replace
				home := harness.TempDir(t)
				harness.WriteFile(t, home, ".vault-token", vault.RootToken)
				harness.WriteFile(t, home, "x/main.tf", fill(c.root)+"\n"+whoAmI)
				harness.WriteFile(t, home, "x/.terraform.lock.hcl", harness.ReadFile(t, filepath.Join(initialized, ".terraform.lock.hcl")))
				for name, content := range c.files {
					harness.WriteFile(t, home, "x/"+name, fill(content))
				}
				shell := launch(t, brokers[c.withJWT], fill(cmp.Or(c.script, apply))).
					WithEnv(tofu.Env...).WithEnv(path, "HOME="+home, "TF_DATA_DIR="+initialized+"/.terraform", "VAULT_MAX_RETRIES=0")
				for _, variable := range c.env {
					shell = shell.WithEnv(fill(variable))
				}
				shell.Dir = home
				result := shell.Run(t)

				if output := result.Stdout + result.Stderr; !strings.Contains(output, c.want) || (result.ExitCode == 0) != (c.want == asTarget) {
					t.Errorf("want %q, but got exit code %d and:\n%s", c.want, result.ExitCode, output)
				}
				sent := seen.String()
				if strings.Contains(sent, "hvs.") || strings.Contains(sent, "eyJ") || strings.Contains(sent, vault.RootToken) ||
					c.wantKey != (sent != "") || c.wantKey != strings.Contains(sent, "tbk_") {
					t.Errorf("the other server saw %q", sent)
				}
			})
		}
	}
}
