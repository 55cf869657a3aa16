package config

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/selfsigned"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

const (
	head = "dir: /run/x\nissuer_url: https://idm.example.com\nsubject_token_file: /secrets/token\n"

	example = head + `targets:
  kubernetes:
    url: https://kube.example.com
  argocd:
    url: https://argocd.example.com
    scopes: [openid, groups_name]
    require_claims: {argocd_role: admin, groups: [a, b]}
  my-git:
    provider: forgejo
    url: https://git.example.com
    static_token_file: /secrets/forgejo
    proxy_addr: 127.0.0.1:8702
`
	secret = "eyJhbGciOiJIUzI1NiJ9.eyJsYWJlbCI6IngifQ.c2lnbmF0dXJlLXNpZ25hdHVyZQ"
)

// loadSettings takes variables without their prefix.
func loadSettings(t *testing.T, yaml string, variables ...string) (*Config, error) {
	t.Helper()
	var sources Sources
	if yaml != "" {
		sources.FileFlag = filepath.Join(t.TempDir(), "settings.yaml")
		if err := os.WriteFile(sources.FileFlag, []byte(yaml), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, variable := range variables {
		sources.Environ = append(sources.Environ, Prefix+variable)
	}
	settings, err := Read(sources)
	if err != nil {
		return nil, err
	}
	return settings.Check()
}

func mustLoad(t *testing.T, yaml string, variables ...string) *Config {
	t.Helper()
	config, err := loadSettings(t, yaml, variables...)
	if err != nil {
		t.Fatal(fault.Line(fault.From(err)))
	}
	return config
}

func TestDefaults(t *testing.T) {
	config := mustLoad(t, example)
	kubernetes, git := config.Targets[0], config.Targets[2]
	got := fmt.Sprint(config.Names(), kubernetes.Provider, kubernetes.Credential.Exchange.Audience, kubernetes.Credential.Exchange.Scopes,
		kubernetes.Credential.Exchange.Token, kubernetes.Credential.Secret.File, git.Provider, git.OnlyKey(), config.Install, config.SocketGID)
	if want := "[kubernetes argocd my-git]kuberneteskubernetes[openid groups]id/secrets/tokenforgejotrue false -1"; got != want {
		t.Fatalf("got %s", got)
	}
	generic := mustLoad(t, head+"issuer_kind: generic\nsubject_token_type: jwt\ntargets:\n  api:\n    audience: none\n    resource: urn:api\n    scopes: []").Targets[0]
	if e := generic.Credential.Exchange; generic.Provider != "generic" || e.Token != "access" || e.Audience != "" || len(e.Scopes) != 0 ||
		e.SubjectTokenType != "urn:ietf:params:oauth:token-type:jwt" {
		t.Fatalf("got %+v", e)
	}
}

func utf16LE(s string) string {
	encoded := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(s)) {
		encoded = append(encoded, byte(unit), byte(unit>>8))
	}
	return string(encoded)
}

func TestInputAsPeopleSaveIt(t *testing.T) {
	fingerprints := func(config *Config) (all []string) {
		for _, target := range config.Targets {
			all = append(all, target.Fingerprint())
		}
		return all
	}
	want := fingerprints(mustLoad(t, example))
	crlf := strings.ReplaceAll(example, "\n", "\r\n")
	for name, c := range map[string][]string{
		"CRLF and BOM":    {"\ufeff" + crlf},
		"UTF-16":          {utf16LE(crlf)},
		"no-break spaces": {strings.ReplaceAll(example, "  ", "\u00a0\u00a0")},
		"document marks":  {"---\n" + example + "---\n"},
		"merge key":       {strings.Replace(example, "    provider: forgejo", "    <<: {provider: forgejo, url: overridden}", 1)},
		"trailing slash":  {example, "ISSUER_URL=https://idm.example.com/", "TARGET_ARGOCD_URL=https://argocd.example.com//"},
		"upper case":      {example, "ISSUER_URL=HTTPS://IDM.Example.com:443", "ISSUER_KIND=Kanidm", "TARGET_ARGOCD_AUDIENCE=ArgoCD"},
		"no scheme":       {example, "ISSUER_URL=idm.example.com", "TARGET_KUBERNETES_URL=kube.example.com"},
		"client's issuer": {example, "ISSUER_URL=https://idm.example.com/oauth2/openid/argocd"},
		"discovery URL":   {example, "ISSUER_URL=https://idm.example.com/oauth2/openid/argocd/.well-known/openid-configuration"},
		"API URL":         {example, "TARGET_MY_GIT_URL=https://git.example.com/api/v1", "TARGET_MY_GIT_PROXY_ADDR=localhost:8702"},
		"commas":          {example, "TARGETS=kubernetes, argocd,my-git,", "TARGET_ARGOCD_SCOPES=openid,groups_name"},
		"spaces":          {example, "TARGETS= kubernetes argocd  my-git", "TARGET_ARGOCD_SCOPES=openid groups_name"},
		"quotes":          {example, `ISSUER_URL="https://idm.example.com"` + "\r", `TARGET_ARGOCD_SCOPES=["openid", "groups_name"]`},
		"empty variables": {example, "ISSUER_URL=", "TARGETS= ", "SUBJECT_TOKEN=", `TARGET_ARGOCD_SCOPES=""`, "INSTALL=", "NONSENSE="},
		"service links":   {example, "PORT=tcp://10.0.0.1:80", "SERVICE_HOST=10.0.0.1", "PORT_80_TCP_ADDR=x", "METRICS_SERVICE_PORT_HTTP=80"},
		"variables alone": {
			"", "DIR=/run/x", "ISSUER_URL=https://idm.example.com", "SUBJECT_TOKEN_FILE=/secrets/token", "TARGETS=kubernetes,argocd,my-git",
			"TARGET_KUBERNETES_URL=https://kube.example.com", "TARGET_ARGOCD_URL=https://argocd.example.com",
			"TARGET_ARGOCD_SCOPES=openid groups_name", "TARGET_ARGOCD_REQUIRE_CLAIMS=argocd_role=admin, groups=a, groups=b",
			"TARGET_MY_GIT_PROVIDER=forgejo", "TARGET_MY_GIT_URL=https://git.example.com",
			"TARGET_MY_GIT_STATIC_TOKEN_FILE=/secrets/forgejo", "TARGET_MY_GIT_PROXY_ADDR=127.0.0.1:8702",
		},
	} {
		t.Run(name, func(t *testing.T) {
			if config := mustLoad(t, c[0], c[1:]...); !reflect.DeepEqual(fingerprints(config), want) {
				t.Fatalf("read as %+v", config.Targets)
			}
		})
	}
}

func TestEnvironmentWins(t *testing.T) {
	config := mustLoad(t, example, "TARGETS=argocd", "TARGET_ARGOCD_AUDIENCE=other", "SUBJECT_TOKEN="+secret, "TARGET_KUBERNETES_URL=x")
	target := config.Targets[0]
	if len(config.Targets) != 1 || target.Credential.Exchange.Audience != "other" || target.URL != "https://argocd.example.com" ||
		target.Credential.Secret.Value.Reveal() != secret || target.Credential.Secret.File != "" {
		t.Fatalf("got %+v", config.Targets)
	}
}

func TestPathsAndCAFiles(t *testing.T) {
	certificate, key, _ := selfsigned.New("ca")
	ca := filepath.Join(t.TempDir(), "ca.pem")
	_ = os.WriteFile(ca, []byte("\ufeff"+strings.ReplaceAll(string(key)+string(certificate), "\n", "\r\n")), 0o600)
	t.Setenv("HOME", "/home/x")
	config := mustLoad(t, head+"targets:\n  a: {static_token_file: token}\n  b: {static_token_file: ~/token}", "ISSUER_CA_FILE="+ca)
	if config.Targets[0].Credential.Secret.File != filepath.Join(filepath.Dir(config.File), "token") || config.Targets[1].Credential.Secret.File != "/home/x/token" {
		t.Errorf("got %+v", config.Targets)
	}
	if config.Shared.Issuer.Roots() != string(certificate) {
		t.Errorf("kept more or less than the certificate: %s", config.Shared.Issuer.Roots())
	}
}

func TestErrorsNameTheSettingAndTheCure(t *testing.T) {
	one := head + "targets:\n  argocd:\n"
	var many []string
	for i := range MaxTargets + 1 {
		many = append(many, fmt.Sprint("t", i))
	}
	bomb := head + "targets:\n  a:\n    require_claims: &c\n      a: &l [" + strings.Repeat("x,", 2000) + "x]\n"
	for _, name := range many {
		bomb += "      " + name + ": *l\n"
	}
	for _, c := range []struct{ yaml, variable, message, hint string }{
		{one + "    parameters: {Subject_Token: x}", "ISSUER_KIND=generic", `parameters of target argocd (`, "that field's own setting"},
		{one + "isuer_url: x", "", `settings.yaml:6: unknown setting "isuer_url"`, `did you mean "issuer_url"?`},
		{one + "    scope: x", "", `:6: unknown setting "scope" of target argocd`, `did you mean "scopes"?`},
		{one + "url: x", "", `unknown setting "url"`, "check the indentation"},
		{one + "subject_token: " + secret, "", `unknown setting "subject_token"`, `mean "subject_token_file"?`},
		{one + "    static_token: " + secret, "", `unknown setting "static_token"`, `mean "static_token_file"?`},
		{one + "    url: a\n    tls_server_name: kube:6443", "", "is not a host name", "without a scheme or a port"},
		{one + "    audience: https://kubernetes.default.svc", "", "audience of target argocd", "letters, digits"},
		{one + "    audience: " + secret, "", "audience of target argocd", "letters, digits"},
		{one, "ISUER_URL=x", "TOKENBROKER_ISUER_URL", "did you mean TOKENBROKER_ISSUER_URL?"},
		{one, "TARGET_ARGOCD_SCOPE=x", "TOKENBROKER_TARGET_ARGOCD_SCOPE", "did you mean TOKENBROKER_TARGET_ARGOCD_SCOPES?"},
		{one, "TARGET_KUBERNETES_URL=x", "TOKENBROKER_TARGET_KUBERNETES_URL", "TOKENBROKER_TARGETS"},
		{one + "    provider: argo-cd", "", "provider of target argocd", `did you mean "argocd"?`},
		{one, "ISSUER_URL=http://idm.example.com", "TOKENBROKER_ISSUER_URL must start with https://", "like https://"},
		{one, "ISSUER_URL=https://idm example", "is not a URL", "https://host.example.com"},
		{one, "ISSUER_URL=https:/idm.example.com", "is not a URL", "https://host.example.com"},
		{one, "ISSUER_URL=https://u:" + secret + "@idm.example.com", "password", "remove"},
		{one, "ISSUER_URL=https://sso.example.com/realms/x", "not Kanidm's", "generic"},
		{one, "ISSUER_URL=" + secret, "is not a URL", "https://"},
		{one, "SUBJECT_TOKEN_FILE=" + secret, "looks like a token", "put the token in a file"},
		{one, "ISSUER_CA_FILE=/nowhere", "TOKENBROKER_ISSUER_CA_FILE cannot be read", "PEM"},
		{one, "ISSUER_CA_FILE=/dev/null", "holds no certificate", "PEM"},
		{one, "ISSUER_CA_FILE=/dev/zero", "limit of 1024 KiB", "PEM"},
		{one + "issuer_kind: hub", "ISSUER_CA_FILE=/nowhere", "cannot be read", "the ConfigMap tokenbroker-hub-ca"},
		{one, "INSTALL=maybe", "TOKENBROKER_INSTALL", "true, false"},
		{one, "LOG_LEVEL=" + secret, "TOKENBROKER_LOG_LEVEL", "debug, info"},
		{one, "SOCKET_GROUP=no-such-group", "names no group", "number"},
		{one, "CLIENT_ID=x", "only for a generic issuer", "issuer_kind"},
		{one, "TARGETS=../etc", "not safe as a file name", "letters, digits"},
		{one, "TARGETS=a-b,a_b", "share their variables", "rename"},
		{one, "TARGETS=" + strings.Join(many, ","), "limit of 1000", "several brokers"},
		{one + "  .hidden:", "", "not safe as a file name", "letters, digits"},
		{one + "  argocd:", "", "already set on line 5", "remove one"},
		{one + "  kubernetes: {url: 'http://127.0.0.1'}", "", "url of target kubernetes", "use https://"},
		{one + "    url: http://argocd.example.com", "", "in the clear", "allow_http"},
		{one + "    url: a\n    proxy_addr: 0.0.0.0:80", "", "not a loopback address", "127.0.0.1"},
		{one + "    url: a\n    proxy_addr: ':80'", "", "not a loopback address", "127.0.0.1"},
		{one + "    proxy_addr: 127.0.0.1:80", "", "without url", "set url"},
		{one + "    <<: base", "", ":6: what << merges must be a mapping", "*name"},
		{one + "    <<: {url: a, url: b}", "", "already set on line 6", "remove one"},
		{one + "    https_proxy: 'u:p@bastion'", "", "password", "HTTPS_PROXY"},
		{one + "    client_key_file: a", "", "client_cert_file of target argocd is not set", "go together"},
		{one + "    variables: {A: '{tokn}'}", "", "unknown placeholder", "{token}"},
		{one, "HUB=a", "unknown variable TOKENBROKER_HUB", "unset it"},
		{one + "  vault: {url: a, proxy_addr: '127.0.0.1:80'}", "", "provider vault", "remove proxy_addr"},
		{one + "  vault: {vault_role: a}", "", "is set without url", "Vault's address"},
		{one + "  vault: {url: a, vault_mount: b}", "", "is set without vault_role", "set vault_role"},
		{one + "  vault: {url: a, vault_role: a, vault_mount: ../sys}", "", "not the path of an auth method", "vault auth list"},
		{one + "  other: {url: a, vault_role: a}", "", "provider generic, which has no login", "set provider to vault"},
		{one + "    static_token_file: /x\n    require_claims: {a: b}", "", "no effect", "remove one"},
		{one + "    scopes: groups", "", "lacks openid", "add openid"},
		{one + "    require_claims: admin", "", "require_claims of target argocd", "name: value"},
		{one + "    require_claims: {role: }", "", "expected a value", "name: value"},
		{one + "    url: [a]", "", "single value", "one line"},
		{one + "\turl: " + secret, "", ":6: this is not valid YAML", "not tabs"},
		{one + "---\nlog_level: debug", "", "second YAML document", "---"},
		{one + "#" + strings.Repeat("x", MaxFileSize), "", "limit of 1024 KiB", "settings file"},
		{bomb, "", "aliases expand too far", "fewer"},
		{"targets: &a\n  <<: *a", "", ":2: aliases expand too far", "fewer"},
		{secret, "", "must be a mapping", "name: value"},
		{head, "", "no targets", "TOKENBROKER_TARGETS"},
		{"", "TARGETS=a", "issuer_url is not set", "static_token_file"},
		{"issuer_url: a", "TARGETS=a", "subject_token_file is not set", "TOKENBROKER_SUBJECT_TOKEN"},
	} {
		_, err := loadSettings(t, c.yaml, c.variable)
		if err == nil {
			t.Errorf("accepted the case for %q", c.message)
			continue
		}
		failure := fault.From(err)
		if failure.Code != client.BadRequest || !strings.Contains(failure.Message, c.message) || !strings.Contains(failure.Hint, c.hint) ||
			strings.Contains(err.Error(), secret[len(secret)-20:]) {
			t.Errorf("got %q, %q; want %q, %q", err, failure.Hint, c.message, c.hint)
		}
	}
}

func TestAListMayHaveTypographicQuotes(t *testing.T) {
	loaded := mustLoad(t, head+"targets:\n  argocd:\n    scopes: [“openid”, ‘groups’]")
	if got := loaded.Targets[0].Credential.Exchange.Scopes; fmt.Sprint(got) != "[openid groups]" {
		t.Errorf("got %q", got)
	}
}

func FuzzSettings(f *testing.F) {
	f.Add(example, "TARGETS=a b")
	f.Add("targets: &a\n  <<: [*a, *a]", "TARGET_A_REQUIRE_CLAIMS={a: b}")
	f.Add(utf16LE(example), "TARGET_ARGOCD_URL=[::1]:443/a/../b%2f")
	f.Fuzz(func(t *testing.T, yaml, variable string) {
		// Offline, because a fuzzer must not open the files that it names.
		config, problems := CheckOffline(Sources{FileFlag: "/x.yaml", Content: []byte(yaml + "\n"), Environ: []string{Prefix + variable}})
		if len(problems) > 0 {
			return
		}
		for _, target := range config.Targets {
			if !filepath.IsLocal(target.Name) || filepath.Base(target.Name) != target.Name || target.URL != "" && !text.IsToken(target.URL) ||
				target.Credential.Kind != "static" && !strings.HasPrefix(target.Credential.Exchange.IssuerURL, "https://") {
				t.Fatalf("accepted %+v", target)
			}
		}
	})
}
