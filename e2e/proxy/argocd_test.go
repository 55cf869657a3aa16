package proxy_test

import (
	"fmt"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
)

func TestRealArgoCD(t *testing.T) {
	harness.OptionalTool(t, "ARGOCD")
	harness.OnEachIssuer(t, func(t *testing.T, site harness.Site, directory harness.Directory) {
		apiToken := harness.GrantArgoAdmin(directory)
		server := harness.StartArgoCD(t, harness.StartCluster(t, harness.ClusterOptions{}), site)
		for name, proxy := range map[string]string{"direct": "proxy_addr: none", "proxied": ""} {
			broker := harness.StartBroker(t, fmt.Sprintf("targets:\n  argocd: {url: %q, ca_file: %q, %s}\n", server.URL, server.CAFile, proxy),
				site.Env(t, apiToken)...)
			harness.WantIn(t, broker.Command(t, "doctor").Output(t), "it knows the caller as", "admin")
			for protocol, flag := range map[string]string{"grpc": "--grpc-web=false", "web": "--grpc-web"} {
				argocd := broker.Command(t, "run", "--", server.CLI, flag)
				project := name + "-" + protocol
				argocd.With("proj", "get", project).Run(t).WantExit(t, 20, "NotFound")
				argocd.With("proj", "create", project).Output(t)
				harness.WantIn(t, argocd.With("proj", "list").Output(t), project)
			}
		}
	})
}
