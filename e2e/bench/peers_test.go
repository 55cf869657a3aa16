package bench_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// A launch is a server that has just served its first reply.
type launch struct {
	*harness.Process
	endpoint
	milliseconds float64
}

func launched(b *testing.B, command harness.Command, first endpoint) launch {
	process := command.Start(b)
	first.await(b)
	return launch{process, first, millisecondsSince(process.Started)}
}

// startVaultProxy has auto-auth and the cache on. Creating a token is a reply that it caches.
func startVaultProxy(b *testing.B, vault *harness.Vault) launch {
	socket := filepath.Join(harness.TempDir(b), "vault.sock")
	config := harness.TempFile(b, "proxy.hcl", fmt.Sprintf(`
vault { address = %q }
auto_auth {
  method "token_file" { config = { token_file_path = %q } }
}
api_proxy { use_auto_auth_token = true }
cache {}
listener "unix" {
  address     = %q
  tls_disable = true
}`, vault.URL, harness.TempFile(b, "token", vault.RootToken), socket))
	create := endpoint{"unix", socket, "POST /v1/auth/token/create HTTP/1.1\r\nHost: localhost\r\nContent-Length: 12\r\n\r\n" + `{"ttl":"1h"}`}
	return launched(b, harness.Command{Path: harness.Tool(b, "vault"), Args: []string{"proxy", "-config", config}}, create)
}

// warmKubelogin logs in once, with a password that the issuer is made to take.
func warmKubelogin(b *testing.B, program string, issuer *harness.Issuer, idToken string) harness.Command {
	issuer.Intercept(testkit.On(testkit.TokenPath, testkit.Reply(200, fmt.Sprintf(`{"access_token":"a","token_type":"Bearer","id_token":%q}`, idToken))))
	defer issuer.Intercept(nil)
	kubelogin := harness.Command{Path: program, Args: []string{
		"get-token", "--oidc-issuer-url", issuer.IssuerURL("t0"), "--oidc-client-id=t0", "--certificate-authority", issuer.Site.CAFile,
		"--grant-type=password", "--username=a", "--password=b", "--token-cache-storage=disk", "--token-cache-dir", harness.TempDir(b),
	}}
	harness.WantIn(b, kubelogin.Output(b), idToken)
	return kubelogin
}

func startBareServer(b *testing.B, address, reply string, env ...string) {
	server := harness.Command{Path: harness.Build(b, "e2e/bench/bareserver"), Args: []string{address, reply}, Env: env}.Start(b)
	server.AwaitLog(b, "listening")
}
