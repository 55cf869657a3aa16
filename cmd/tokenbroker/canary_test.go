package main

import (
	"encoding/base64"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/tokenbroker/tokenbroker/internal/sidecar"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// staticToken has no shape that redaction knows, and characters that get escaped.
const staticToken = "Vq7Lm2Xc9Rt4Kp8Z+Wd3Hs6Fb/Ny5Gj1Te0Ua=="

// A canary watches every output for the long-lived secrets, and for issued tokens
// where none was asked for. It also checks that each command did its work, since
// one that never ran leaks nothing.
type canary struct {
	*testkit.World
	t *testing.T
	// planted is a line of shell to run before each command, to show that the canary notices.
	planted string
	// exit is how a command that needs a token ends in this world.
	exit  int
	alarm func(format string, args ...any)
}

func newCanary(t *testing.T) *canary {
	return &canary{World: testkit.NewWorld(t), t: t, alarm: t.Errorf}
}

// traces are what gives a secret away, in plain or encoded.
func traces(secret string) []string {
	// The start of an API token is the same in every JWT, so only its end tells.
	found := []string{secret[len(secret)-24:], url.QueryEscape(secret[len(secret)-24:]), secret[len(secret)/2:][:16]}
	for skipped := range 3 {
		found = append(found, base64.StdEncoding.EncodeToString([]byte(secret[len(secret)-24+skipped:][:18])))
	}
	return found
}

// jwtPart needs the dot, since a certificate's random text sometimes has the three letters too.
var jwtPart = regexp.MustCompile(`eyJ[\w-]+\.`)

func (c *canary) search(where, content string, tokenAskedFor bool) {
	c.t.Helper()
	for name, secret := range map[string]string{"the API token": c.APIToken, "the static token": staticToken} {
		if slices.ContainsFunc(traces(secret), func(trace string) bool { return strings.Contains(content, trace) }) {
			c.alarm("%s holds %s:\n%s", where, name, content)
		}
	}
	if strings.Contains(content, "refresh-") || !tokenAskedFor && jwtPart.MatchString(content) {
		c.alarm("%s holds a token:\n%s", where, content)
	}
}

// A trial is one command line, and what shows that it ran.
type trial struct {
	args []string
	// output is in what it prints when it works. If it is empty, the command must be refused.
	output string
	// needsToken means that it fails in a faulty world, and printsToken that it may print an issued one.
	needsToken, printsToken bool
}

func (c *canary) trials() []trial {
	works := func(output string, args ...string) trial { return trial{args: args, output: output} }
	prints := func(output string, args ...string) trial { return trial{args, output, true, true} }
	refused := func(args ...string) trial { return trial{args: args} }
	misplaced := c.APIToken
	return []trial{
		prints("eyJ", "token", "kubernetes"), prints("ExecCredential", "exec-credential", "kubernetes"),
		prints("GITEA_TOKEN", "env", "kubernetes", "forgejo"), prints("GATEWAY_TOKEN=tbk_", "run", "env"), prints("password=eyJ", "git-credential", "get"),
		prints("GITEA_TOKEN", "env", "--format", "json", "forgejo"), prints("GITEA_TOKEN", "env", "--format", "dotenv", "forgejo"),
		{args: []string{"demo", "env"}, output: "TOKENBROKER_DIR=", printsToken: true},
		works("kubernetes", "doctor", "kubernetes"), works(`"target"`, "doctor", "-o", "json", "kubernetes"),
		works("current-context", "kubeconfig"), works("go1.", "version"), works("bash", "completion", "bash"),
		refused("serve", misplaced), refused(misplaced), refused("token", misplaced), refused("doctor", misplaced), refused("--" + misplaced),
		refused("run", misplaced), refused("token", "kubernetes", "--min-ttl", misplaced), refused("doctor", "--config", misplaced),
		refused("doctor", "--config", c.TokenFile), refused("status", "--dir", misplaced), refused("ready", "--wait", misplaced),
		refused("hub", misplaced), refused("hub", "--config", c.TokenFile), refused("kubeconfig", misplaced), refused("env", "--format", misplaced),
		refused("check", misplaced),
	}
}

// brokerTrials need a running broker.
var brokerTrials = []trial{
	{args: []string{"status"}, output: "gateway"}, {args: []string{"status", "-o", "json"}, output: `"gateway"`},
	{args: []string{"token", "gateway"}, output: "tbk_"}, {args: []string{"env", "gateway", "static"}, output: "STATIC_TOKEN"},
}

func (c *canary) try(trials []trial, environ []string) {
	for _, trial := range trials {
		p := command(c.t, environ, trial.args...)
		p.Stdin = strings.NewReader("protocol=" + strings.Replace(c.URL, "://", "\nhost=", 1) + "\n")
		if c.planted != "" {
			p.Path, p.Args = "/bin/sh", append([]string{"sh", "-c", c.planted + `; exec "$0" "$@"`}, p.Args...)
		}
		if trial.args[0] == "demo" { // It has no way to know a secret of other settings under another name.
			p.Env = p.Env[:1]
		}
		_ = p.Run()
		name, stdout, stderr, exit := fmt.Sprintf("%.20q", trial.args), p.stdout.String(), p.stderr.String(), p.ProcessState.ExitCode()
		c.search("the output of "+name, stdout, trial.printsToken)
		c.search("the errors of "+name, stderr, false)
		ran := exit == 0 && strings.Contains(stdout, trial.output)
		if trial.output == "" {
			ran = exit > 1 && (strings.Contains(stderr, "tokenbroker: error: ") || strings.Contains(stdout, "FAIL"))
		} else if trial.args[0] == "doctor" { // It reports in every world, and finds no real service in any.
			ran = strings.Contains(stdout, trial.output)
		} else if trial.needsToken && c.exit != 0 {
			ran = exit == c.exit && strings.Contains(stderr, "tokenbroker: error: ")
		}
		if !ran {
			c.alarm("%s did not do its work: exit code %d\n%s%s", name, exit, stdout, stderr)
		}
	}
}

func (c *canary) searchFiles() {
	searched := 0
	testkit.Check(c.t, filepath.WalkDir(c.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			searched++
			c.search(path, testkit.Read(path), slices.Contains([]string{"tokens", "cache"}, filepath.Base(filepath.Dir(path))))
		}
		return nil
	}))
	if searched == 0 {
		c.alarm("%s has no file to search", c.Dir)
	}
}

// ask returns every byte of the reply to a request line and headers.
func (c *canary) ask(network, address, request string) string {
	conn := testkit.Must(net.Dial(network, address))
	defer conn.Close()
	fmt.Fprintf(conn, "%s\r\nHost: %s\r\nConnection: close\r\n\r\n", request, address)
	reply, _ := io.ReadAll(conn)
	if !strings.HasPrefix(string(reply), "HTTP/1.") {
		c.alarm("%.40q got no reply", request)
	}
	return string(reply)
}

func (c *canary) searchRoutes() {
	for _, route := range sidecar.Routes() {
		for _, target := range []string{"kubernetes", "gateway", "static", c.APIToken} {
			reply := c.ask("unix", c.Dir+"/broker.sock", strings.Replace(route, "{target}", target, 1)+" HTTP/1.1")
			c.search(route, reply, strings.Contains(route, "{target}") && target == "kubernetes")
			if !strings.Contains(route, "{target}") {
				break
			}
		}
	}
}

// settings has two exchanged targets, and two static ones behind a proxy to the given service.
func (c *canary) settings(service, caFile string) []string {
	settings := []string{"LOG_LEVEL=debug", "TARGETS=kubernetes,forgejo,gateway,static", "TARGET_KUBERNETES_URL=" + c.URL, "TARGET_FORGEJO_URL=" + c.URL}
	for target, credential := range map[string]string{"GATEWAY": c.APIToken, "STATIC": staticToken} {
		file := testkit.Write(c.t, c.Home+"/"+target, credential)
		for _, setting := range []string{"_URL=" + service, "_CA_FILE=" + caFile, "_STATIC_TOKEN_FILE=" + file, "_PROXY_ADDR=127.0.0.1:0"} {
			settings = append(settings, "TARGET_"+target+setting)
		}
	}
	return settings
}

// withoutDaemon has the secrets in other variables too, as a CI job may.
func (c *canary) withoutDaemon(settings []string) []string {
	saved := testkit.Read(c.TokenFile)
	return append(c.Environ(append(settings, "SUBJECT_TOKEN_FILE=", "SUBJECT_TOKEN="+saved)...),
		"CI_SECRET="+c.APIToken, "CI_COPY="+saved, "CI_HEADER=token "+staticToken)
}

// strayBytes answers well, and then sends the request's secrets where no reply is due.
func strayBytes(w http.ResponseWriter, r *http.Request) {
	stray := r.FormValue("subject_token") + r.Header.Get("Authorization")
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	fmt.Fprintf(conn, "HTTP/1.1 503 Service Unavailable\r\nContent-Length: 2\r\n\r\n{}%s", stray)
	_, _ = io.Copy(io.Discard, conn) // The client hangs up once it has seen them.
}

func TestCanary(t *testing.T) {
	t.Parallel()
	type world struct {
		exit  int
		fault func(*testkit.World)
	}
	answer := func(exit int, handler http.HandlerFunc) world {
		return world{exit, func(w *testkit.World) { w.Intercept(testkit.On(testkit.TokenPath, handler)) }}
	}
	quoting := func(exit, status int, body string) world {
		return answer(exit, func(w http.ResponseWriter, r *http.Request) {
			token := r.FormValue("subject_token")
			w.Header().Set("X-Kanidm-Opid", token)
			w.Header().Set("Location", "/?"+token)
			testkit.Reply(status, strings.ReplaceAll(body, "TOKEN", token))(w, r)
		})
	}
	testkit.Concurrently(t, map[string]world{
		"healthy":        {0, func(*testkit.World) {}},
		"revoked":        {6, func(w *testkit.World) { w.Revoke(w.APIToken) }},
		"unknown client": {7, func(w *testkit.World) { w.RemoveClient("kubernetes"); w.RemoveClient("forgejo") }},
		"down":           {5, func(w *testkit.World) { w.Close() }},
		"garbled file":   {6, func(w *testkit.World) { testkit.Write(t, w.TokenFile, "my token: "+w.APIToken) }},
		"saved as base64": {0, func(w *testkit.World) {
			testkit.Write(t, w.TokenFile, base64.StdEncoding.EncodeToString([]byte(w.APIToken)))
		}},
		"echoing page":  answer(5, testkit.Echo),
		"stray bytes":   answer(5, strayBytes),
		"quoting error": quoting(5, 400, `{"error":"TOKEN","error_description":"bad TOKEN"}`),
		"redirect":      quoting(5, 307, ""),
		"reflected":     quoting(8, 200, `{"access_token":"TOKEN","id_token":"TOKEN","expires_in":900}`),
		"echo in a claim": {8, func(w *testkit.World) {
			account := testkit.Account
			account.Groups = append(slices.Clone(account.Groups), w.APIToken)
			w.AddAccount(account)
		}},
	}, func(t *testing.T, w world) {
		c := newCanary(t)
		c.exit = w.exit
		w.fault(c.World)
		settings := c.settings(c.URL, c.CAFile)
		c.try(c.trials(), c.withoutDaemon(settings))
		broker := serve(t, c.World, settings...)
		c.try(slices.Concat(c.trials(), brokerTrials), []string{"TOKENBROKER_DIR=" + c.Dir})
		c.searchFiles()
		c.searchRoutes()
		testkit.WantIn(t, broker.stderr.String(), `"started"`)
		c.search("the log", broker.stderr.String(), false)
	})
}

func TestCanaryTriesEveryCommand(t *testing.T) {
	trials := newCanary(t).trials()
	for _, untried := range slices.DeleteFunc(newRootCommand().Commands(), func(cmd *cobra.Command) bool {
		return slices.ContainsFunc(trials, func(trial trial) bool { return trial.args[0] == cmd.Name() })
	}) {
		t.Errorf("add %s to the canary", untried.Name())
	}
}

func TestCanaryCatchesPlantedLeaks(t *testing.T) {
	t.Parallel()
	type plant struct{ script, alarm string }
	testkit.Concurrently(t, map[string]plant{
		"in the errors":  {`echo "using $CI_SECRET" >&2`, `the errors of ["token" "kubernetes"] holds the API token`},
		"in the output":  {`echo "$CI_HEADER"`, `the output of ["token" "kubernetes"] holds the static token`},
		"in base64":      {`echo "x$CI_SECRET" | base64 | tr -d '\n'`, "holds the API token"},
		"to the child":   {`export COPY="$(echo "$CI_SECRET" | tail -c 30)"`, `the output of ["run" "env"] holds the API token`},
		"in a file":      {`mkdir -p -m 700 "$TOKENBROKER_DIR"; echo "$CI_SECRET" > "$TOKENBROKER_DIR/debug"`, "/debug holds the API token"},
		"an issued one":  {binary + " token kubernetes >&2", "holds a token"},
		"always failing": {"exit 1", "did not do its work"},
		"doing nothing":  {"exit 0", "did not do its work"},
	}, func(t *testing.T, p plant) {
		c, alarms := newCanary(t), new(testkit.Log)
		c.alarm = func(format string, args ...any) { fmt.Fprintf(alarms, format+"\n", args...) }
		c.planted = p.script
		c.try(c.trials()[:4], c.withoutDaemon(c.settings(c.URL, c.CAFile)))
		c.searchFiles()
		testkit.WantIn(t, alarms.String(), p.alarm)
	})
}

func TestTokenPastedIntoAnySetting(t *testing.T) {
	t.Parallel()
	c := newCanary(t)
	keys := fileKeys("topKeys")
	for _, key := range fileKeys("targetKeys") {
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
