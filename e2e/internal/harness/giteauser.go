package harness

import "testing"

// NewUser adds another ordinary user, and returns an API token of it with every scope.
func (g *Gitea) NewUser(t testing.TB, name string) string {
	t.Helper()
	g.cli.With("admin", "user", "create", "--username", name, "--email", name+"@example.com", "--random-password", "--must-change-password=false").Output(t)
	other := *g
	other.User = name
	return other.NewToken(t, "all")
}
