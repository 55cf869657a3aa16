package deploy_test

import (
	"errors"
	"net/http"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/e2e/internal/node"
	"github.com/tokenbroker/tokenbroker/e2e/internal/platform"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
)

// reconcileExample applies a root that deploy/roots/kustomization.yaml leaves out, as it is shipped.
func reconcileExample(t *testing.T, p *platform.Platform, name, apiToken, variable, value string) {
	t.Helper()
	p.Secret(t, platform.Namespace, name+"-config-token", "token", apiToken)
	p.Secret(t, platform.Namespace, name+"-config-vars", variable, value)
	p.Apply(t, platform.Render(t, "roots/"+name))
	root := p.Root(platform.Namespace, name+"-config")
	defer root.Patch(t, `{"spec": {"suspend": true}}`)
	if p.Real {
		root.Await(t, "to be planned and applied", settled).Ready().WantReady(t)
	} else {
		root.Reconcile(t).WantReady(t)
	}
}

func vaultRoot(t *testing.T, p *platform.Platform) {
	apiToken := p.Directory.Grant(harness.VaultWriter, "vault")
	// It runs in the node, where it finds the issuer by name.
	vault := harness.StartVaultWith(t, func(addr string, server harness.Command) harness.Command {
		p.Forward(t, addr, addr)
		return p.Inside(server)
	})
	vault.Trust(t, p.Site)
	vault.AddRole(t, "vault-config")
	p.Publish(t, "vault.example.com", node.Site{URL: vault.URL})

	reconcileExample(t, p, "vault", apiToken, "greeting", "hello")
	if got := vault.Greeting(t); got != "hello" {
		t.Errorf("the secret holds %q", got)
	}
	// The token's lease is 15 minutes, so only the sidecar can have ended it by then.
	node.Await(t, "the pod's Vault token to be revoked", func() error {
		if len(vault.Logins(t)) > 0 {
			return errors.New("it is valid")
		}
		return nil
	})
}

func kanidmRoot(t *testing.T, p *platform.Platform) {
	harness.OptionalTool(t, "KANIDMD")
	harness.OptionalTool(t, "TOFU_PROVIDERS")
	p.Kanidm.AddAccount(devissuer.Account{Name: "tofu-kanidm"})
	p.Kanidm.API().Call(t, http.MethodPost, "/v1/group/idm_group_admins/_attr/member", `["tofu-kanidm"]`)
	apiToken := p.Kanidm.NewAPIToken("tofu-kanidm", devissuer.APITokenOptions{Label: "tokenbroker", ReadWrite: true})

	reconcileExample(t, p, "kanidm", apiToken, "group", "from_tofu")
	harness.WantIn(t, p.Kanidm.API().Call(t, http.MethodGet, "/v1/group/from_tofu", ""), "Managed by OpenTofu")
}
