package doctor_test

import (
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
)

func TestSettingsInTheManualServeTheirTargets(t *testing.T) {
	issuer := harness.StartIssuer(t)
	admin := harness.GrantArgoAdmin(issuer)
	writer := issuer.Grant(harness.Writer, "staging", "production")
	for guide, c := range map[string]struct {
		targets []string
		env     []string
	}{
		"settings.md": {targets: []string{"argocd", "forgejo"}},
		"tools.md":    {targets: []string{"staging", "production"}},
		"proxy.md":    {[]string{"argocd"}, issuer.Site.Env(t, admin)},
	} {
		t.Run(guide, func(t *testing.T) {
			user := harness.NewWorkspace(t, append(c.env, "TOKENBROKER_ISSUER_CA_FILE="+issuer.Site.CAFile, "TMPDIR="+harness.TempDir(t))...)
			proxyAddr := harness.FreeAddr(t)
			for name, content := range map[string]string{
				"kanidm/token": admin, "tokenbroker/token": writer, "production/token": writer,
				"forgejo/token": strings.Repeat("ab", 20), "production-ca.pem": string(issuer.CA),
				"tokenbroker.yaml": strings.NewReplacer("https://idm.example.com", issuer.URL, "/var/run/secrets/", "",
					"127.0.0.1:8701", proxyAddr, "127.0.0.1:8702", proxyAddr).Replace(harness.GuideBlocks(t, guide, "yaml")[0]),
			} {
				harness.WriteFile(t, user.Dir, name, content)
			}
			user.Shell(harness.GuideBlock(t, "check.md", "sh", "deploy/roots")).Run(t).WantExit(t, 0, "ok: tokenbroker.yaml", "ok: Terraform")
			for _, target := range c.targets {
				if token := user.Shell("tokenbroker --config tokenbroker.yaml run --target " + target + " -- tokenbroker token " + target).Output(t); len(token) < 20 {
					t.Errorf("%s got %q", target, token)
				}
			}
		})
	}
}

func TestManualAsksWhatACallerWouldGet(t *testing.T) {
	user := harness.NewWorkspace(t)
	harness.WriteFile(t, user.Dir, "claims.json", `{"repository_id": "42", "ref": "refs/heads/master", "event_name": "push"}`)
	harness.WriteFile(t, user.Dir, "hub.yaml", `issuer_url: https://idm.example.com
subject_token_file: token
targets: {kubernetes: {}, argocd: {}}
hub:
  url: https://hub.example.com
  tls_cert_file: tls.crt
  tls_key_file: tls.key
  callers:
    cluster: {kind: kubernetes}
    ci: {kind: oidc, issuer_url: https://git.example.com/api/actions}
  grants:
    - {caller: cluster, match: {namespace: tofu-k8s, service_account: tf-runner}, targets: [kubernetes]}
    - {caller: ci, match: {repository_id: "42", ref: refs/heads/master, event_name: push}, targets: [argocd]}
`)
	user.Shell(harness.GuideBlock(t, "check.md", "sh", "--claims")).Run(t).WantExit(t, 0, "gets: kubernetes", "gets: argocd")
}

func TestManualCallsTheSocketWithCurl(t *testing.T) {
	harness.NewWorkspace(t).Shell(harness.GuideBlock(t, "socket.md", "sh", "curl")).Run(t).WantExit(t, 0, `"targets":[`)
}
