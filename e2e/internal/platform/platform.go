// Package platform is the world that deploy/ is written for, on a real node: a
// cluster that trusts Kanidm at idm.example.com, Argo CD at argocd.example.com,
// a forge at git.example.com, and tofu-controller in flux-system.
package platform

import (
	"os"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/e2e/internal/node"
)

// The hosts that the manifests name.
const (
	IssuerHost = "idm.example.com"
	ArgoCDHost = "argocd.example.com"
	ForgeHost  = "git.example.com"
)

// Namespace holds the controller, and the roots that Deploy makes.
const Namespace = "flux-system"

// Options choose the programs.
type Options struct {
	// Real asks for the real tofu-controller, and skips the test unless TOFU_CONTROLLER,
	// TOFU_RUNNER and TOFU_CONTROLLER_CHART name its parts. Kanidm and Argo CD
	// are then real too, if KANIDMD and ARGOCD name them.
	Real bool
	// Providers are the pinned ones that the runner needs besides kubernetes, such as "vault".
	// The real runner also gets all in TOFU_PROVIDERS.
	Providers []string
	// Flux asks for Flux's source and Helm controllers too, and skips the test unless SOURCE_CONTROLLER,
	// HELM_CONTROLLER and FLUX_CRDS name their parts. Use Push then, in place of Source.
	Flux bool
}

// A Platform is a running cluster with its services. It holds no root yet.
type Platform struct {
	*node.Node
	Real, HasFlux bool
	// Directory manages the issuer's accounts, and Site is that issuer as the node sees it.
	Directory harness.Directory
	Site      harness.Site
	// One of each pair is nil.
	Issuer      *harness.Issuer
	Kanidm      *harness.Kanidm
	ArgoStandIn *harness.ArgoStandIn
	ArgoCD      *harness.ArgoCD

	Gitea *harness.Gitea
	// Tokens holds the API token for each of the three first roots, by the root's name.
	Tokens map[string]string

	sources *sources
}

// OnEach runs a test on the stand-ins, and again on the real controller if variables name it.
func OnEach(t *testing.T, options Options, test func(*testing.T, *Platform)) {
	for _, name := range []string{"stand-ins", "real"} {
		options.Real = name == "real"
		t.Run(name, func(t *testing.T) { test(t, Start(t, options)) })
	}
}

// Start returns once roots can be deployed. It takes a while, so share it among subtests.
func Start(t testing.TB, options Options) *Platform {
	t.Helper()
	node.Require(t)
	harness.OptionalTool(t, "TERRAFORM_CRD")
	if options.Real {
		for _, variable := range []string{"TOFU_CONTROLLER", "TOFU_RUNNER", "TOFU_CONTROLLER_CHART"} {
			harness.OptionalTool(t, variable)
		}
	}
	if options.Flux {
		for _, variable := range []string{"SOURCE_CONTROLLER", "HELM_CONTROLLER", "FLUX_CRDS"} {
			harness.OptionalTool(t, variable)
		}
	}
	p := &Platform{Real: options.Real, HasFlux: options.Flux, Gitea: harness.StartGitea(t)}
	issuer := p.startIssuer(t)
	scopes := harness.Decode[struct{ Scopes []string }](t, shipped(t, "trust/forgejo/token.json")).Scopes
	p.Tokens = map[string]string{
		"k8s-config":     p.Directory.Grant(harness.Writer, "kubernetes"),
		"argocd-config":  harness.GrantArgoAdmin(p.Directory),
		"forgejo-config": p.Gitea.NewToken(t, scopes...),
	}
	p.Node = node.Start(t, node.Options{
		Sites:          map[string]node.Site{IssuerHost: issuer, ForgeHost: {URL: p.Gitea.URL}},
		Authentication: shipped(t, "trust/kubernetes/authentication.yaml"),
	})
	p.Apply(t, shipped(t, "trust/kubernetes/rbac.yaml"))
	p.Load(t, node.TokenbrokerImage(t))
	// The guides and the chart name the image by this version.
	p.Inside(harness.Command{Path: "ctr", Args: []string{"--namespace=k8s.io", "images", "tag", node.Tokenbroker,
		"registry.example.com/tokenbroker:" + ChartVersion(t)}}).Output(t)
	p.Load(t, runnerImage(t, options))
	p.installController(t)
	p.startArgoCD(t)
	p.sources = serveSources(t, p.Node)
	if !p.HasFlux {
		p.Source(t, Namespace, "iac", Examples(t))
	}
	return p
}

func shipped(t testing.TB, path string) string {
	t.Helper()
	return harness.ReadFile(t, harness.RepoPath("deploy", path))
}

func (p *Platform) startIssuer(t testing.TB) node.Site {
	t.Helper()
	ca := node.PublicCA().Certificate
	p.Site = harness.Site{URL: "https://" + IssuerHost, Domain: IssuerHost, CA: ca, CAFile: harness.TempFile(t, "public-ca.pem", string(ca))}
	if kanidmd := os.Getenv("KANIDMD"); p.Real && kanidmd != "" {
		p.Kanidm = harness.StartKanidmAs(t, kanidmd, IssuerHost)
		p.Directory = p.Kanidm
		return node.Site{URL: p.Kanidm.Site.URL, CA: p.Kanidm.Site.CA}
	}
	p.Issuer = harness.StartIssuer(t)
	p.Issuer.URL, p.Directory = p.Site.URL, p.Issuer
	return node.Site{URL: p.Issuer.Site.URL, CA: p.Issuer.Site.CA}
}

func (p *Platform) startArgoCD(t testing.TB) {
	t.Helper()
	switch {
	case p.Real && os.Getenv("ARGOCD") != "":
		// It runs in the node, where it finds the issuer by name.
		addr := harness.FreeAddr(t)
		argo, server := harness.InstallArgoCD(t, p.Cluster, p.Site, addr, "https://"+ArgoCDHost)
		p.Forward(t, addr, addr)
		argo.Server = p.Inside(server).Start(t)
		argo.AwaitAnswer(t)
		p.ArgoCD = argo
		p.Publish(t, ArgoCDHost, node.Site{URL: argo.URL, CA: []byte(harness.ReadFile(t, argo.CAFile))})
	case p.Issuer != nil:
		p.ArgoStandIn = harness.StartArgoStandIn(t, p.Issuer)
		p.Publish(t, ArgoCDHost, node.Site{URL: p.ArgoStandIn.URL, CA: []byte(harness.ReadFile(t, p.ArgoStandIn.CAFile))})
	}
}
