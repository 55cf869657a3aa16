package config_test

import (
	"cmp"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hub/grants"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

const hubFile = `issuer_url: https://idm.example.com
targets:
  kubernetes: {subject_token_file: k8s.token}
  forgejo: {url: https://git.example.com, static_token_file: forgejo.token, proxy_addr: 127.0.0.1:8702}
hub:
  url: https://Hub.example.com/
  tls_cert_file: tls.crt
  tls_key_file: tls.key
  callers:
    cluster: {kind: kubernetes}
    ci: {kind: oidc, issuer_url: https://git.example.com/api/actions/}
  grants:
    - caller: cluster
      match: &root {namespace: iac, service_account: k8s-config}
      targets: [kubernetes]
    - name: apply
      caller: ci
      match: {repository_id: 42, event_name: [push, schedule]}
      targets: forgejo
    - {caller: cluster, match: {<<: *root, pod: "git-*"}, targets: [forgejo]}
`

func loadHub(t testing.TB, dir, content string) (*config.Config, error) {
	settings, err := config.Read(config.Sources{FileFlag: testkit.Write(t, filepath.Join(dir, "hub.yaml"), content)})
	if err != nil {
		return nil, err
	}
	return settings.Check()
}

func TestHubSection(t *testing.T) {
	t.Setenv("HOME", "") // A hub needs no folder.
	dir := t.TempDir()
	for _, content := range []string{hubFile, "\ufeff" + strings.ReplaceAll(hubFile, "\n", "\r\n")} {
		c, err := loadHub(t, dir, content)
		testkit.Check(t, err)
		want := &config.Hub{
			URL: "https://hub.example.com", Listen: ":8443", CertFile: dir + "/tls.crt", KeyFile: dir + "/tls.key", Policy: c.Hub.Policy,
			ControllerNamespace: "flux-system", Accounts: map[string]string{},
			Callers: []config.Caller{{Name: "cluster", Kind: grants.Kubernetes}, {Name: "ci", Kind: grants.OIDC, IssuerURL: "https://git.example.com/api/actions"}},
		}
		if !reflect.DeepEqual(c.Hub, want) {
			t.Errorf("got %+v", c.Hub)
		}
		job := c.Hub.Policy.Decide("ci", jwt.Claims{"repository_id": {"42"}, "event_name": {"push"}}, "forgejo").Grant
		pod := c.Hub.Policy.Decide("cluster", grants.PodClaims("iac", "k8s-config", "git-1"), "forgejo").Grant
		stranger := c.Hub.Policy.Granted("cluster", grants.PodClaims("iac", "other", "git-1"))
		if job != "apply" || pod != "grant 3" || len(stranger) > 0 {
			t.Errorf("got %q, %q and %v", job, pod, stranger)
		}
	}
}

func TestHubMistakes(t *testing.T) {
	for _, c := range [][3]string{
		{"  url: https://Hub.example.com/\n", "", "url of hub is not set"},
		{"https://Hub", "http://hub", "url of hub (hub.yaml:6) must start with https://"},
		{"Hub.example.com/", "example.com/hub", "has a path"},
		{"Hub.example.com/", "kubernetes.default.svc", "the API server's audience"},
		{"  tls_key_file: tls.key\n", "", "tls_key_file of hub is not set"},
		{"tls_key_file", "tls_keyfile", `did you mean "tls_key_file"?`},
		{"url: https://git.example.com, static_token_file: forgejo.token, proxy_addr: 127.0.0.1:8702",
			"static_token_file: forgejo.token", "url of target forgejo is not set"},
		{"forgejo: {url", "forgejo: {provider: vault, vault_role: a, url", "vault_role of target forgejo (hub.yaml:4) cannot work"},
		{hubFile[:strings.Index(hubFile, "hub:")], "issuer_kind: hub\nissuer_url: other.example.com\nsubject_token_file: own\n", "cannot stand beside"},
		{"{kind: kubernetes}", "{}", "kind of caller cluster is not set"},
		{"{kind: kubernetes}", "", "kind of caller cluster is not set"},
		{"{kind: kubernetes}", "{kind: k8s}", "kubernetes, oidc"},
		{"{kind: kubernetes}", "{kind: kubernetes, url: other.example.com}", "token_file of caller cluster is not set"},
		{"{kind: kubernetes}", "{kind: kubernetes, ca_file: none.pem}", "cannot be read"},
		{"{kind: kubernetes}", "{kind: kubernetes}\n    twin: {kind: kubernetes}", "the same tokens as caller cluster"},
		{"oidc, issuer_url", "oidc, url", "only for kind kubernetes"},
		{"https://git.example.com/api", "http://git.example.com/api", "must start with https://"},
		{"    ci: {", "    c i: {", "cannot be the name of any caller"},
		{"caller: ci", "caller: cii", `grant 2 (hub.yaml:16) names the unknown caller "cii"`},
		{"targets: forgejo", "targets: [forgejo, argocd]", `unknown target "argocd"`},
		{"      match: {repo", "      matches: {repo", `hub.yaml:18: unknown setting "matches" of grant 2`},
		{"{repository_id: 42, event_name: [push, schedule]}", "", "admits everyone"},
		{"{repository_id: 42, event_name: [push, schedule]}", "repository_id=42", "must be a mapping"},
		{"service_account: k8s-config", "service_account: ", "hub.yaml:14: expected a value"},
		{"service_account: k8s-config", "service_account:k8s-config", "expected a value"},
		{"service_account: k8s-config", `service_account: ""`, "empty value"},
		{"service_account: k8s-config", "namespace: other", "already set"},
		{"name: apply", "name: grant 1", "the name of an earlier grant"},
		{"name: apply", `name: "a\nb"`, "not fit for the audit log"},
		{hubFile[strings.Index(hubFile, "  grants:"):], "  grants: {caller: ci}", "must be a list"},
	} {
		dir := t.TempDir()
		loaded, err := loadHub(t, dir, strings.Replace(hubFile, c[0], c[1], 1))
		if err == nil {
			err = cmp.Or(loaded.Hub.BadGrants...)
		}
		if err == nil || !strings.Contains(strings.ReplaceAll(fault.Line(fault.From(err)), dir+"/", ""), c[2]) {
			t.Errorf("with %q for %q: got %v, want %q", c[1], c[0], err, c[2])
		}
	}
}

func TestABadMergeKeySpoilsItsGrantAlone(t *testing.T) {
	head, _, _ := strings.Cut(hubFile, "  grants:\n")
	loaded, err := loadHub(t, t.TempDir(), head+`  grants:
    - &base {caller: cluster, match: {namespace: a}, targets: forgejo}
    - {<<: base, caller: cluster, match: {namespace: b}, targets: forgejo}
    - {<<: *base, match: {<<: [pod], namespace: c}}
    - {<<: *base, match: {namespace: d}}
`)
	if err != nil {
		t.Fatal(err)
	}
	for namespace, want := range map[string]int{"a": 1, "b": 0, "c": 0, "d": 1} {
		if got := loaded.Hub.Policy.Granted("cluster", jwt.Claims{"namespace": {namespace}}); len(got) != want {
			t.Errorf("namespace %s gets %v", namespace, got)
		}
	}
	if bad := loaded.Hub.BadGrants; len(bad) != 2 || !strings.Contains(bad[0].Error(), "what << merges") {
		t.Errorf("got %v", bad)
	}
}

// FuzzHubGrants holds that no settings, however odd, give a stranger anything.
func FuzzHubGrants(f *testing.F) {
	head, list, _ := strings.Cut(hubFile, "  grants:\n")
	for _, seed := range []string{list, "", "  - ~", "  - {caller: ci, targets: forgejo, match: {~: a, event_name: push}}", "  - &a {<<: *a}"} {
		f.Add(seed)
	}
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, list string) {
		c, err := loadHub(t, dir, head+"  grants:\n"+list)
		if err != nil {
			if fault.ExitCode(fault.From(err).Code) != 2 {
				t.Fatal(err)
			}
			return
		}
		got := slices.Concat(
			c.Hub.Policy.Granted("cluster", jwt.Claims{"service_account": {"k8s-config"}, "pod": {"git-1"}}),
			c.Hub.Policy.Granted("ci", jwt.Claims{"event_name": {"push"}, "ref": {"refs/heads/master"}}))
		if len(got) > 0 {
			t.Fatalf("a stranger gets %v", got)
		}
	})
}
