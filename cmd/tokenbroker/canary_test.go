package main

import (
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/sidecar"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// A canary watches every output for the API token, and for issued tokens where none was asked for.
type canary struct {
	*testkit.World
	t *testing.T
}

func (c canary) search(where, content string, tokenAskedFor bool) {
	c.t.Helper()
	for part := range strings.SplitSeq(c.APIToken, ".") {
		if strings.Contains(content, part) {
			c.t.Errorf("%s holds the API token:\n%s", where, content)
		}
	}
	if strings.Contains(content, "refresh-") || !tokenAskedFor && strings.Contains(content, "eyJ") {
		c.t.Errorf("%s holds a token:\n%s", where, content)
	}
}

func (c canary) runEveryCommand(environ []string) {
	misplaced := c.APIToken
	asking := [][]string{
		{"token", "kubernetes"}, {"exec-credential", "kubernetes"}, {"env"}, {"run", "env"}, {"git-credential", "get"}, {"demo", "env"},
	}
	others := [][]string{
		{"kubeconfig"}, {"ready"}, {"status"}, {"status", "-o", "json"}, {"doctor"}, {"doctor", "-o", "json"}, {"version"}, {"completion", "bash"},
		{"token", "gateway"}, {"env", "gateway"}, {"git-credential", "store"}, {"serve", misplaced},
		{misplaced}, {"token", misplaced}, {"doctor", misplaced}, {"--" + misplaced}, {"run", misplaced},
		{"token", "kubernetes", "--min-ttl", misplaced}, {"doctor", "--config", misplaced}, {"doctor", "--config", c.TokenFile}, {"status", "--dir", misplaced},
	}
	untried := newRootCommand().Commands()
	for i, args := range slices.Concat(asking, others) {
		untried = slices.DeleteFunc(untried, func(cmd *cobra.Command) bool { return cmd.Name() == args[0] })
		p := command(c.t, environ, args...)
		p.Stdin = strings.NewReader("protocol=" + strings.Replace(c.URL, "://", "\nhost=", 1) + "\n")
		if args[0] == "demo" { // It has no way to know a secret of other settings under another name.
			p.Env = p.Env[:1]
		}
		_ = p.Run()
		c.search(fmt.Sprintf("the output of %.20q", args), p.stdout.String(), i < len(asking))
		c.search(fmt.Sprintf("the errors of %.20q", args), p.stderr.String(), false)
	}
	if len(untried) > 0 {
		c.t.Errorf("add %s to the canary", untried[0].Name())
	}
}

func (c canary) searchFilesAndRoutes() {
	testkit.Check(c.t, filepath.WalkDir(c.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			c.search(path, testkit.Read(path), slices.Contains([]string{"tokens", "cache"}, filepath.Base(filepath.Dir(path))))
		}
		return nil
	}))
	for _, route := range sidecar.Routes() {
		for _, target := range []string{"kubernetes", "gateway", c.APIToken} {
			conn := testkit.Must(net.Dial("unix", c.Dir+"/broker.sock"))
			fmt.Fprintf(conn, "%s HTTP/1.0\r\n\r\n", strings.Replace(route, "{target}", target, 1))
			reply, _ := io.ReadAll(conn)
			_ = conn.Close()
			c.search(route, string(reply), strings.Contains(route, "{target}") && target == "kubernetes")
			if !strings.Contains(route, "{target}") {
				break
			}
		}
	}
}

func TestCanary(t *testing.T) {
	t.Parallel()
	answer := func(handler http.HandlerFunc) func(*testkit.World) {
		return func(w *testkit.World) { w.Intercept(testkit.On(testkit.TokenPath, handler)) }
	}
	quoting := func(status int, body string) func(*testkit.World) {
		return answer(func(w http.ResponseWriter, r *http.Request) {
			token := r.FormValue("subject_token")
			w.Header().Set("X-Kanidm-Opid", token)
			w.Header().Set("Location", "/?"+token)
			testkit.Reply(status, strings.ReplaceAll(body, "TOKEN", token))(w, r)
		})
	}
	testkit.Concurrently(t, map[string]func(*testkit.World){
		"healthy":        func(*testkit.World) {},
		"revoked":        func(w *testkit.World) { w.Revoke(w.APIToken) },
		"unknown client": func(w *testkit.World) { w.RemoveClient("kubernetes") },
		"down":           func(w *testkit.World) { w.Close() },
		"garbled file":   func(w *testkit.World) { testkit.Write(t, w.TokenFile, "my token: "+w.APIToken) },
		"echoing page":   answer(testkit.Echo),
		"quoting error":  quoting(400, `{"error":"TOKEN","error_description":"bad TOKEN"}`),
		"redirect":       quoting(307, ""),
		"reflected":      quoting(200, `{"access_token":"TOKEN","id_token":"TOKEN","expires_in":900}`),
	}, func(t *testing.T, fault func(*testkit.World)) {
		c := canary{testkit.NewWorld(t), t}
		fault(c.World)
		settings := []string{
			"LOG_LEVEL=debug", "TARGETS=kubernetes,forgejo,gateway", "TARGET_KUBERNETES_URL=" + c.URL, "TARGET_FORGEJO_URL=" + c.URL,
			"TARGET_GATEWAY_URL=" + c.URL, "TARGET_GATEWAY_STATIC_TOKEN_FILE=" + c.TokenFile, "TARGET_GATEWAY_PROXY_ADDR=127.0.0.1:0",
		}
		c.runEveryCommand(append(c.Environ(append(settings, "SUBJECT_TOKEN_FILE=", "SUBJECT_TOKEN="+c.APIToken)...), "CI_SECRET="+c.APIToken))
		broker := serve(t, c.World, settings...)
		c.runEveryCommand([]string{"TOKENBROKER_DIR=" + c.Dir})
		c.searchFilesAndRoutes()
		c.search("the log", broker.stderr.String(), false)
	})
}

func TestTokenPastedIntoAnySetting(t *testing.T) {
	t.Parallel()
	c := canary{testkit.NewWorld(t), t}
	keys := config.Keys()
	for _, key := range config.TargetKeys() {
		keys = append(keys, "target_kubernetes_"+key)
	}
	for _, key := range append(keys, "targets", "config", "subject_tokn") {
		for _, args := range [][]string{{"doctor"}, {"run", "true"}} {
			p := command(t, c.Environ(strings.ToUpper(key)+"="+c.APIToken), args...)
			_ = p.Run()
			c.search(key, p.stdout.String()+p.stderr.String(), false)
		}
	}
}
