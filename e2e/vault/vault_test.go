// Package vault_test runs the Vault login against real Vault, with its CLI and its OpenTofu provider.
package vault_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func TestMain(m *testing.M) { harness.Main(m) }

// A world is a Vault that trusts an issuer, and a broker's settings for the role vault-config.
type world struct {
	*harness.Vault
	issuer *harness.Issuer
	env    []string
}

func newWorld(t *testing.T, roleFields ...string) *world {
	t.Helper()
	w := &world{Vault: harness.StartVault(t), issuer: harness.StartIssuer(t)}
	w.env = append(w.issuer.Site.Env(t, w.issuer.Grant(harness.VaultWriter, "vault")),
		"TOKENBROKER_TARGETS=vault", "TOKENBROKER_TARGET_VAULT_URL="+w.URL, "TOKENBROKER_TARGET_VAULT_VAULT_ROLE=vault-config")
	w.Trust(t, w.issuer.Site)
	w.AddRole(t, "vault-config", roleFields...)
	return w
}

const proxied = "TOKENBROKER_TARGET_VAULT_PROXY_ADDR=127.0.0.1:0"

// alone is tokenbroker with no broker running.
func (w *world) alone(t *testing.T, args ...string) harness.Command {
	return harness.Command{Path: harness.Tokenbroker(t), Args: args, Env: w.env}.WithEnv("TOKENBROKER_DIR=" + filepath.Join(harness.TempDir(t), "run"))
}

func cli(t *testing.T, args ...string) harness.Command {
	return harness.Command{Path: harness.Tool(t, "vault"), Args: args}
}

func (w *world) accepts(t *testing.T, token string) bool {
	t.Helper()
	reply, err := harness.API{URL: w.URL, Header: http.Header{"X-Vault-Token": {token}}}.Do(http.MethodGet, "/v1/auth/token/lookup-self", "")
	testkit.Check(t, err)
	return reply.Status == http.StatusOK
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	harness.EventuallyWithin(t, 3*time.Minute, 300*time.Millisecond, what, func() error {
		if !holds() {
			return errors.New("not yet")
		}
		return nil
	})
}

// gate holds an apply between a first secret, for which the provider takes its token, and the example's.
const gate = `resource "vault_kv_secret_v2" "first" {
  mount     = "secret"
  name      = "tofu/first"
  data_json = jsonencode({ a = "b" })
}
resource "terraform_data" "gate" {
  depends_on = [vault_kv_secret_v2.first]
  provisioner "local-exec" { command = "touch reached; for i in $(seq 900); do [ -e open ] && exit; sleep 0.2; done; exit 1" }
}`

// applyAcross applies the example root under `run`, and calls wait in the middle of that.
func (w *world) applyAcross(t *testing.T, wait func()) {
	t.Helper()
	root := harness.ExampleRoot(t, "vault")
	harness.WriteFile(t, root, "gate.tf", gate)
	harness.WriteFile(t, root, "override.tf", `resource "vault_kv_secret_v2" "example" { name = terraform_data.gate.id != "" ? "tofu/example" : "" }`)
	harness.Tofu(t, root, "init").Output(t)
	apply := harness.Tofu(t, root, "apply", "-auto-approve", "-var=greeting=late").Under(w.alone(t, "run", "--")).Start(t)
	apply.Await(t, "the apply to reach the gate", func() error { _, err := os.Stat(filepath.Join(root, "reached")); return err })
	wait()
	harness.WriteFile(t, root, "open", "")
	if code := apply.AwaitEnd(t); code != 0 || w.Greeting(t) != "late" {
		t.Fatalf("the apply ended with %d", code)
	}
	w.WantLogins(t, 0)
	harness.WantNowhere(t, root, "hvs.")
}

func TestApplyOutlastsTheJWTAndTheFirstLease(t *testing.T) {
	t.Parallel()
	const seconds = 14
	w := newWorld(t, fmt.Sprintf(`"token_ttl":%d`, seconds))
	w.issuer.SetLifetime((seconds - 2) * time.Second)
	w.applyAcross(t, func() {
		await(t, "a renewal after the first lease's end", func() bool {
			token := w.WantLogins(t, 1)[0]
			return token.Renewed > token.Created+seconds
		})
	})
	if got := w.issuer.Exchanges("vault"); got != 1 {
		t.Errorf("it took %d exchanges", got)
	}
}

func TestProxiedApplyOutlastsTheMaximumLifetime(t *testing.T) {
	t.Parallel()
	w := newWorld(t, `"token_ttl":12`, `"token_max_ttl":12`)
	w.env = append(w.env, proxied)
	w.applyAcross(t, func() {
		early := w.Logins(t)
		await(t, "every token so far to end", func() bool {
			return !slices.ContainsFunc(w.Logins(t), func(token harness.VaultToken) bool {
				return slices.ContainsFunc(early, func(old harness.VaultToken) bool { return old.Accessor == token.Accessor })
			})
		})
	})
}

func TestServeRevokesReplacedTokensToo(t *testing.T) {
	t.Parallel()
	w := newWorld(t, `"token_ttl":"1h"`, `"token_max_ttl":"1h"`)
	broker := harness.StartBroker(t, "", w.env...)
	first := broker.Token(t, "vault")
	// A change of the token file brings the renewal forward, and Vault can add nothing to the hour.
	var second string
	await(t, "a new login", func() bool {
		_, path, _ := strings.Cut(w.env[2], "=")
		testkit.Write(t, path, w.issuer.NewAPIToken(harness.VaultWriter.Name, devissuer.APITokenOptions{}))
		second = broker.Token(t, "vault")
		return second != first
	})
	if !w.accepts(t, first) || !w.accepts(t, second) {
		t.Fatal("a token that a tool may hold is not valid")
	}
	if code := broker.Stop(); code != 0 || strings.Contains(broker.Log(), "hvs.") || strings.Contains(broker.Log(), "cannot revoke") {
		t.Errorf("exit code %d:\n%s", code, broker.Log())
	}
	w.WantLogins(t, 0)
}

func TestRunRevokesHoweverItEnds(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.alone(t, "run", "--", "sh", "-c", "exit 9").Run(t).WantExit(t, 9)
	w.WantLogins(t, 0)
	w.alone(t, "run", "--", "no-such-program").Run(t).WantExit(t, 127)
	w.WantLogins(t, 0)

	waiting := w.alone(t, "run", "--", "sh", "-c", "echo started; exec sleep 180").Start(t)
	waiting.AwaitLog(t, "started")
	w.WantLogins(t, 1)
	waiting.Stop()
	w.WantLogins(t, 0)

	// A token that has ended already is no cause for a warning.
	if result := cli(t, "token", "revoke", "-self").Under(w.alone(t, "run", "--")).Run(t); result.ExitCode != 0 || result.Stderr != "" {
		t.Errorf("%+v", result)
	}
}

func TestProxyHidesAndReplacesTheToken(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	run := harness.StartBroker(t, "", append(w.env, proxied)...).Command(t, "run", "--")
	seen := cli(t, "token", "lookup").Under(run).Output(t) + cli(t, "token", "renew").Under(run).Output(t) + run.With("env").Output(t)
	// The proxy masks the end of a long credential, which is where Vault keeps the random part.
	echoes := regexp.MustCompile(`hvs\.\S+`).FindAllString(seen, -1)
	// Of its last 64 characters, any punctuation that they happen to begin with stays.
	isOpen := func(echo string) bool { return !regexp.MustCompile(`^[-_]*\*+$`).MatchString(echo[len(echo)-64:]) }
	if len(echoes) != 2 || slices.ContainsFunc(echoes, isOpen) {
		t.Errorf("a tool sees:\n%s", seen)
	}
	run.With("env", "VAULT_TOKEN=wrong", harness.Tool(t, "vault"), "token", "lookup").Run(t).WantExit(t, 2, "* tokenbroker: the proxy's key is missing or wrong")

	w.API().Call(t, http.MethodPost, "/v1/auth/token/revoke-accessor", harness.Encode(map[string]string{"accessor": w.WantLogins(t, 1)[0].Accessor}))
	cli(t, "kv", "put", "secret/tofu/example", "greeting=again").Under(run).AwaitSuccess(t)
}

func TestWithNoDaemonTheCachedTokenIsRenewed(t *testing.T) {
	t.Parallel()
	w := newWorld(t, `"token_ttl":16`)
	token := w.alone(t, "token", "vault")
	first := token.Output(t)
	await(t, "a renewal", func() bool {
		if token.Output(t) != first {
			t.Fatal("the token changed")
		}
		return w.WantLogins(t, 1)[0].Renewed > 0
	})
	if got := w.issuer.Exchanges("vault"); got != 1 {
		t.Errorf("it took %d exchanges", got)
	}
}

func TestDoctor(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	for role, c := range map[string]struct {
		field string
		code  int
		want  string
	}{
		"good":     {`"token_ttl":"10m"`, 0, "role good gives a token for 10m0s; policies: default, vault-config"},
		"periodic": {`"token_period":"10m"`, 0, "Vault renews and revokes it"},
		"capped":   {`"token_max_ttl":"15m"`, 0, "a renewal adds no time"},
		"batch":    {`"token_type":"batch"`, 0, "batch tokens cannot be renewed"},
		"counted":  {`"token_num_uses":5`, 0, "good for only 5 requests"},
		"stranger": {`"bound_claims":{"preferred_username":"other"}`, 7, "preferred_username does not match"},
		"audience": {`"bound_audiences":["other"]`, 7, "invalid audience"},
	} {
		w.AddRole(t, role, c.field)
		w.alone(t, "doctor").WithEnv("TOKENBROKER_TARGET_VAULT_VAULT_ROLE="+role, "TOKENBROKER_TARGET_VAULT_PROXY_ADDR=none").Run(t).WantExit(t, c.code, c.want)
	}
	w.alone(t, "doctor").WithEnv("TOKENBROKER_TARGET_VAULT_VAULT_MOUNT=missing").Run(t).WantExit(t, 7, "no JWT login at auth/missing")
	w.WantLogins(t, 0)

	broker := harness.StartBroker(t, "", w.env...)
	token := broker.Token(t, "vault")
	broker.Command(t, "doctor").Run(t).WantExit(t, 0, "Vault renews and revokes it")
	w.API().Call(t, http.MethodDelete, "/v1/auth/jwt/role/vault-config", "")
	broker.Command(t, "doctor").Run(t).WantExit(t, 7, `Vault has no role "vault-config" at auth/jwt`)
	if w.WantLogins(t, 1); broker.Token(t, "vault") != token || !w.accepts(t, token) {
		t.Error("doctor disturbed the broker's token")
	}
	w.alone(t, "run", "--", "true").Run(t).WantExit(t, 7, `Vault has no role "vault-config"`)

	// This role's token can be neither renewed nor revoked, so it comes last.
	w.AddRole(t, "vault-config", `"token_no_default_policy":true`)
	w.alone(t, "doctor").Run(t).WantExit(t, 0, "Vault does not renew the token", "default policy")
	w.alone(t, "run", "--", "true").Run(t).WantExit(t, 0, "cannot revoke a Vault token")
}

// TestGuide follows docs/vault.md, as someone who is logged in to Vault as themselves.
func TestGuide(t *testing.T) {
	t.Parallel()
	harness.OnEachIssuer(t, func(t *testing.T, site harness.Site, directory harness.Directory) {
		vault, home := harness.StartVault(t), harness.TempDir(t)
		harness.WriteFile(t, home, "tofu-vault.token", directory.Grant(harness.VaultWriter, "vault"))
		vault.Trust(t, site)
		testkit.Check(t, os.Symlink(harness.RepoPath("deploy"), filepath.Join(home, "deploy")))
		harness.WriteFile(t, home, ".vault-token", vault.RootToken)
		harness.WriteFile(t, home, "tokenbroker.yaml", strings.NewReplacer("https://idm.example.com", site.URL+"\nissuer_ca_file: "+site.CAFile,
			"https://vault.example.com", vault.URL).Replace(harness.GuideBlocks(t, "vault.md", "yaml")[0]))
		shell := harness.Command{Path: "sh", Args: []string{"-ec"}, Dir: home, Env: []string{
			"HOME=" + home, "VAULT_ADDR=" + vault.URL, "VAULT_TOKEN=" + vault.RootToken, "TOKENBROKER_DIR=" + filepath.Join(home, "run"),
			"PATH=" + filepath.Dir(harness.Tokenbroker(t)) + ":" + filepath.Dir(harness.SharedTool(t, "vault")) + ":" + os.Getenv("PATH"),
		}}
		steps := append(harness.GuideBlocks(t, "vault.md", "sh"), "tokenbroker run -- vault read -field=display_name auth/token/lookup-self")
		harness.WantIn(t, shell.With(strings.Join(steps, "")).Output(t), "policies: default, vault-config", "jwt-")
		if got := vault.Greeting(t); got != "hello" {
			t.Errorf("the secret holds %q", got)
		}
		vault.WantLogins(t, 0)
	})
}
