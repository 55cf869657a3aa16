package deploy_test

import (
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/e2e/internal/node"
	"github.com/tokenbroker/tokenbroker/e2e/internal/platform"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// mistakes run under the stand-in and under the real controller.
var mistakes = []scenario{
	{"a typo in a setting", typoInSetting},
	{"a missing Secret", missingSecret},
	{"a revoked token", revokedToken},
	{"an issuer that refuses connections", func(t *testing.T, p *platform.Platform) { unreachableIssuer(t, p, "refusing", harness.FreeAddr(t)) }},
	{"an issuer that stays silent", silentIssuer},
	{"a runner with another uid", anotherUID},
}

// failsThenRecovers deploys a root that must fail with the causes, and become ready after mend.
// The real controller is asked for nothing: it has to find the correction by itself.
func failsThenRecovers(t *testing.T, p *platform.Platform, broken platform.Copy, mend func(), causes ...string) {
	t.Helper()
	broken.Files = trivial
	root := p.Deploy(t, broken)
	start := time.Now()
	if !p.Real {
		root.Reconcile(t).WantFailure(t, causes...)
		mend()
		root.Reconcile(t).WantReady(t)
		return
	}
	root.Await(t, "to fail", settled).Ready().WantFailure(t, causes...)
	t.Logf("it failed after %v", time.Since(start).Round(time.Second))
	root.Pod().AwaitGone(t)
	command := guideCommandFor(t, root, "events")
	node.Await(t, "the guide's command to show the cause", func() error {
		if shown := shell(t, p, command); !strings.Contains(shown, causes[0]) {
			return errors.New(shown)
		}
		return nil
	})
	mend()
	root.Await(t, "to recover", ready)
}

func typoInSetting(t *testing.T, p *platform.Platform) {
	right := platform.Copy{Of: "roots/forgejo", Name: "typo", Token: p.Tokens["forgejo-config"], Files: trivial}
	wrong := right
	wrong.Settings = []string{"TOKENBROKER_TARGET_FORGEJO_ULR=https://git.example.com"}
	failsThenRecovers(t, p, wrong, func() { p.Deploy(t, right) }, "TOKENBROKER_TARGET_FORGEJO_ULR")
}

func missingSecret(t *testing.T, p *platform.Platform) {
	failsThenRecovers(t, p, platform.Copy{Of: "roots/k8s", Name: "secretless"}, func() {
		p.Secret(t, platform.Namespace, "secretless-token", "token", p.Tokens["k8s-config"])
	}, "/var/run/secrets/tokenbroker/token", "does not exist")
}

func revokedToken(t *testing.T, p *platform.Platform) {
	token := p.Directory.NewAPIToken("tofu-k8s", devissuer.APITokenOptions{Label: "revoked", Compact: true})
	p.Directory.Revoke(token)
	failsThenRecovers(t, p, platform.Copy{Of: "roots/k8s", Name: "revoked", Token: token}, func() {
		p.Secret(t, platform.Namespace, "revoked-token", "token", p.Tokens["k8s-config"])
	}, "Kanidm refused the API token")
}

func unreachableIssuer(t *testing.T, p *platform.Platform, name, addr string) {
	issuer := p.Unpublish(platform.IssuerHost)
	restore := func() { p.Publish(t, platform.IssuerHost, issuer) }
	defer restore()
	p.Publish(t, platform.IssuerHost, node.Site{URL: "https://" + addr})
	failsThenRecovers(t, p, platform.Copy{Of: "roots/k8s", Name: name, Token: p.Tokens["k8s-config"]}, restore, platform.IssuerHost)
}

func silentIssuer(t *testing.T, p *platform.Platform) {
	// The kernel accepts the connections, and nobody reads them.
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Check(t, err)
	defer listener.Close()
	unreachableIssuer(t, p, "silent", listener.Addr().String())
}

func anotherUID(t *testing.T, p *platform.Platform) {
	root := platform.Copy{Of: "roots/k8s", Name: "uid", Token: p.Tokens["k8s-config"], Files: trivial, Patch: `
- op: add
  path: /spec/runnerPodTemplate/spec/securityContext
  value: {runAsUser: 1000, runAsNonRoot: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}`}
	failsThenRecovers(t, p, root, func() {
		root.Patch += "\n- {op: add, path: /spec/runnerPodTemplate/spec/initContainers/0/securityContext/runAsUser, value: 1000}"
		p.Deploy(t, root)
	}, "permission denied for uid 1000")
}
