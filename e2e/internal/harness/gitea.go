package harness

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"testing"
)

// giteaUID is "nobody": Gitea will not run as root.
const giteaUID = 65534

// A Gitea stands in for Forgejo, over plain HTTP.
type Gitea struct {
	*Process
	URL string
	// User is an ordinary user, and Token an API token of it with every scope.
	User, Token string

	cli Command
}

// StartGitea returns once Gitea answers.
func StartGitea(t testing.TB) *Gitea {
	t.Helper()
	dir, addr := TempDir(t), FreeAddr(t)
	g := &Gitea{URL: "http://" + addr, User: "tofu"}
	config := WriteFile(t, dir, "app.ini", fmt.Sprintf(`[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = %s
ROOT_URL = %s/
DISABLE_SSH = true
OFFLINE_MODE = true
LFS_START_SERVER = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
`, portOf(addr), g.URL))
	Own(t, dir, giteaUID)
	Own(t, config, giteaUID)
	gitea := Command{
		Path: SharedTool(t, "gitea"), Args: []string{"--work-path", dir, "--custom-path", dir, "--config", config},
		Dir: dir, UID: giteaUID,
	}
	g.Process = gitea.With("web").Start(t)
	g.Await(t, "Gitea to be healthy", API{URL: g.URL}.Answers("/api/healthz"))
	gitea.With("admin", "user", "create", "--username", g.User, "--email", g.User+"@example.com",
		"--random-password", "--must-change-password=false").Output(t)
	g.cli = gitea
	g.Token = g.NewToken(t, "all")
	return g
}

// NewToken issues another API token of the user.
func (g *Gitea) NewToken(t testing.TB, scopes ...string) string {
	t.Helper()
	words := strings.Fields(g.cli.With("admin", "user", "generate-access-token", "--username", g.User,
		"--token-name", rand.Text(), "--scopes", strings.Join(scopes, ","), "--raw").Output(t))
	return words[len(words)-1] // Log lines may come first.
}

// API calls Gitea as its user.
func (g *Gitea) API() API {
	return API{URL: g.URL, Header: http.Header{"Authorization": {"token " + g.Token}}}
}
