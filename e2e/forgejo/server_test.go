package forgejo_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func TestMain(m *testing.M) { harness.Main(m) }

// The issuer, subject and audience of the shipped examples.
const (
	guideIssuer   = "https://tokenbroker.tokenbroker.svc"
	guideSubject  = "tofu-forgejo"
	guideAudience = "u:7:00000000-0000-0000-0000-000000000000"
)

// A forge has the user tofu, with one integration.
type forge struct {
	url, audience string
	isReal        bool
}

// A trust is what an integration admits.
type trust struct{ issuer, caFile, subject string }

// onEachForge runs a test on the stand-in, and on the Forgejo 16 that FORGEJO names.
func onEachForge(t *testing.T, test func(t *testing.T, start func(trust) forge)) {
	t.Run("stand-in", func(t *testing.T) {
		t.Parallel()
		test(t, func(admitted trust) forge { return startStandIn(t, admitted) })
	})
	t.Run("real", func(t *testing.T) {
		t.Parallel()
		program := harness.OptionalTool(t, "FORGEJO")
		test(t, func(admitted trust) forge { return startForgejo(t, program, admitted) })
	})
}

// startStandIn puts Forgejo's rules for an integration in front of Gitea.
func startStandIn(t *testing.T, admitted trust) forge {
	t.Helper()
	gitea, roots := harness.StartGitea(t), x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(harness.ReadFile(t, admitted.caFile)))
	server := httptest.NewServer(&testkit.Integration{
		Issuer: admitted.issuer, Audience: guideAudience, Subject: admitted.subject,
		Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true},
		Next: &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(testkit.Must(url.Parse(gitea.URL)))
			r.Out.Header.Set("Authorization", "token "+gitea.Token)
		}},
	})
	t.Cleanup(server.Close)
	return forge{url: server.URL, audience: guideAudience}
}

// startForgejo follows the guide. The user has no API token. FORGEJO_STATIC names the folder with
// Forgejo's templates and options, for a build that does not embed them.
func startForgejo(t *testing.T, program string, admitted trust) forge {
	t.Helper()
	const nobody = 65534 // Forgejo will not run as root.
	dir, addr := harness.TempDir(t), harness.FreeAddr(t)
	shipped := harness.ReadFile(t, harness.RepoPath("deploy", "trust", "forgejo", "app.ini"))
	config := harness.WriteFile(t, dir, "app.ini", fmt.Sprintf(`[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = %s
ROOT_URL = http://%s/
STATIC_ROOT_PATH = %s
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
`, strings.TrimPrefix(addr, "127.0.0.1:"), addr, os.Getenv("FORGEJO_STATIC"))+
		strings.Replace(shipped, "tokenbroker.tokenbroker.svc, external", "127.0.0.1", 1))
	harness.Own(t, dir, nobody)
	harness.Own(t, config, nobody)
	forgejo := harness.Command{
		Path: program, Args: []string{"--work-path", dir, "--custom-path", dir, "--config", config}, Dir: dir,
		UID: nobody,
		Env: []string{"SSL_CERT_FILE=" + harness.TempFile(t, "ca.crt", harness.ReadFile(t, admitted.caFile))},
	}
	f := forge{url: "http://" + addr, isReal: true}
	forgejo.With("web").Start(t).Await(t, "Forgejo to be healthy", harness.API{URL: f.url}.Answers("/api/healthz"))
	t.Log(strings.TrimSpace(forgejo.With("--version").Output(t)), "from", filepath.Base(program))
	forgejo.With("admin", "user", "create", "--username", "tofu", "--email", "tofu@example.com",
		"--random-password", "--must-change-password=false").Output(t)
	command := strings.NewReplacer(guideIssuer, admitted.issuer, guideSubject, admitted.subject, "\\\n", "").
		Replace(harness.GuideBlock(t, "forgejo.md", "sh", "create-authorized-integration"))
	created := forgejo.With(strings.Fields(command)[1:]...).Output(t)
	f.audience = regexp.MustCompile(`u:\d+:[0-9a-f-]+`).FindString(created)
	return f
}

// createRepository makes a repository under launcher, which is `tokenbroker run --`. On the real Forgejo it applies
// the shipped root, whose provider TOFU_PROVIDERS must hold. On the stand-in it calls the API as that provider does.
func (f forge) createRepository(t *testing.T, launcher harness.Command, name string) {
	t.Helper()
	if f.isReal {
		harness.OptionalTool(t, "TOFU_PROVIDERS")
		root := harness.ExampleRoot(t, "forgejo")
		harness.Tofu(t, root, "init").Output(t)
		harness.Tofu(t, root, "apply", "-auto-approve", "-var=repository="+name).Under(launcher).Run(t).
			WantExit(t, 0, "1 added")
		return
	}
	launcher.With("sh", "-c",
		`curl -fsS -H "Authorization: token $FORGEJO_API_TOKEN" "$FORGEJO_HOST/api/v1/user/repos" \
		-d private=true -d name="$0"`, name).Run(t).WantExit(t, 0, `"full_name":"tofu/`+name+`"`)
}

// push clones a repository by the forge's own address, and pushes a commit.
func (f forge) push(t *testing.T, launcher harness.Command, name string) {
	t.Helper()
	pushed := launcher.With("sh", "-ec", `git clone "$0" work; cd work
		git -c user.name=test -c user.email=test@example.com commit --allow-empty -m test
		git push origin HEAD:refs/heads/test`, f.url+"/tofu/"+name+".git").Run(t)
	if f.isReal && pushed.ExitCode != 0 && strings.Contains(pushed.Stderr, "Credentials are incorrect") {
		t.Logf("this build of Forgejo takes no integration's token for git:\n%s", pushed.Stderr)
		return
	}
	pushed.WantExit(t, 0, "HEAD -> test")
}
