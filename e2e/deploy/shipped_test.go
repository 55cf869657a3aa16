package deploy_test

import (
	"errors"
	"net/http"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/e2e/internal/node"
	"github.com/tokenbroker/tokenbroker/e2e/internal/platform"
)

// shippedRoots applies deploy/namespaces and deploy/roots as they are, and then removes the roots.
func shippedRoots(t *testing.T, p *platform.Platform) {
	vault := p.StartVault(t)
	p.AddKanidmAdmin(t)
	p.Apply(t, platform.Render(t, "namespaces"))
	var roots []platform.Root
	for example, variable := range platform.Variables {
		root := p.Root("tofu-"+example, example+"-config")
		p.Source(t, root.Namespace, "iac", p.RunnableExamples(t))
		p.Secret(t, root.Namespace, root.Name+"-token", "token", p.Tokens[root.Name])
		p.Secret(t, root.Namespace, root.Name+"-vars", variable, "team")
		roots = append(roots, root)
	}
	p.Apply(t, platform.Render(t, "roots"))
	for _, root := range roots {
		root.Outcome(t).WantReady(t)
	}
	p.WantExamplesApplied(t, vault, "team", "team")
	// The token's lease is 15 minutes, so only the sidecar can have ended it by then.
	node.Await(t, "the pod's Vault token to be revoked", func() error {
		if len(vault.Logins(t)) > 0 {
			return errors.New("it is valid")
		}
		return nil
	})

	for _, root := range roots {
		wantWall(t, p, root, roots)
	}

	states := map[platform.Root]map[string]string{}
	for _, root := range roots {
		states[root] = root.States(t)
	}
	adminWorkspace(t, p).Shell("kubectl delete --kustomize deploy/roots").Output(t)
	for _, root := range roots {
		root.AwaitGone(t)
		root.WantStates(t, states[root])
	}
}

// wantWall asks for each root's API token with the ServiceAccount of one root's pod.
func wantWall(t *testing.T, p *platform.Platform, root platform.Root, roots []platform.Root) {
	t.Helper()
	api := p.API(p.ServiceAccountToken(t, root.Namespace, "tf-runner"))
	for _, other := range roots {
		reply, _ := api.Do(http.MethodGet, "/api/v1/namespaces/"+other.Namespace+"/secrets/"+other.Name+"-token", "")
		if other == root {
			harness.WantIn(t, reply.Body, `"token"`)
		} else {
			harness.WantIn(t, reply.Body, "Forbidden")
		}
	}
	reply, _ := api.Do(http.MethodGet, "/api/v1/secrets", "")
	harness.WantIn(t, reply.Body, "Forbidden")
}
