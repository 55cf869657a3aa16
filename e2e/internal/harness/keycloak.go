package harness

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/selfsigned"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// StartKeycloak runs the real Keycloak with the realm infra, given as the JSON to
// import. The variables in env fill in that file's placeholders.
func StartKeycloak(t testing.TB, realm string, env ...string) Site {
	t.Helper()
	home, addr := TempDir(t), FreeAddr(t)
	cert, key, err := selfsigned.New("keycloak")
	testkit.Check(t, err)
	site := Site{URL: "https://" + addr, CA: cert, CAFile: WriteFile(t, home, "cert.pem", string(cert))}
	WriteFile(t, home, "data/import/infra-realm.json", realm)
	// kc.sh would first rebuild the installed copy, and killing it leaves Java running.
	server := Command{Path: Tool(t, "java"), Env: env, Args: []string{
		"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m",
		"-Dkc.config.built=true", "-Dkc.home.dir=" + home, "-Djboss.server.config.dir=" + home,
		"-Djava.util.logging.manager=org.jboss.logmanager.LogManager",
		"-Djava.util.concurrent.ForkJoinPool.common.threadFactory=io.quarkus.bootstrap.forkjoin.QuarkusForkJoinWorkerThreadFactory",
		"-cp", filepath.Join(ToolsDir(), "keycloak", "lib", "quarkus-run.jar"), "io.quarkus.bootstrap.runner.QuarkusEntryPoint",
		// The local cache turns clustering off, which would listen beyond loopback.
		"start", "--import-realm", "--cache=local", "--http-host=127.0.0.1", "--https-port=" + portOf(addr), "--hostname=" + site.URL,
		"--https-certificate-file=" + site.CAFile, "--https-certificate-key-file=" + WriteFile(t, home, "key.pem", string(key)),
	}}.Start(t)

	// Creating its database takes minutes on a busy machine, longer than Await allows.
	for deadline := time.After(8 * time.Minute); !strings.Contains(server.Log(), "Listening on"); {
		select {
		case <-server.exited:
			t.Fatal("Keycloak ended before it listened")
		case <-deadline:
			t.Fatal("Keycloak did not start in time")
		case <-time.After(5 * pollInterval):
		}
	}
	server.Await(t, "the realm", API{URL: site.URL, CA: cert}.Answers("/realms/infra/.well-known/openid-configuration"))
	return site
}
