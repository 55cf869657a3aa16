package main

import (
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/sidecar"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
	"github.com/tokenbroker/tokenbroker/providers"
)

var record = flag.Bool("record", false, "add new entries to testdata/surface.txt")

// TestSurface guards what users' programs rely on. Entries are only ever added.
// The examples of the public packages do the same for Go names.
func TestSurface(t *testing.T) {
	const path = "testdata/surface.txt"
	promised := slices.DeleteFunc(strings.Split(testkit.Read(path), "\n"), func(line string) bool { return line == "" })
	current := slices.Concat(commandLine(newRootCommand()), settingsAndRoutes(), metricNames(t), hubSurface(t))
	for _, entry := range promised {
		if !slices.Contains(current, entry) {
			t.Errorf("lost or changed: %s", entry)
		}
	}
	for _, entry := range current {
		if !slices.Contains(promised, entry) && !*record {
			t.Errorf("new, and kept for good once recorded with `go test ./cmd/tokenbroker -run Surface -record`: %s", entry)
		}
	}
	if *record {
		all := slices.Compact(slices.Sorted(slices.Values(append(promised, current...))))
		testkit.Check(t, os.WriteFile(path, []byte(strings.Join(all, "\n")+"\n"), 0o644))
	}
}

func TestDocsNameTheWholeSurface(t *testing.T) {
	pages := map[string]string{"command": "commands", "flag": "commands", "setting": "settings", "route": "socket", "metric": "monitoring", "hub": "hub", "hub metric": "monitoring"}
	name := regexp.MustCompile(`^(hub metric|\w+) .*?(--[\w-]+|tokenbroker_\w+|/\S+|\w[\w-]*$)`)
	for line := range strings.Lines(testkit.Read("testdata/surface.txt")) {
		if found := name.FindStringSubmatch(strings.TrimSpace(line)); found != nil && pages[found[1]] != "" {
			if page := pages[found[1]] + ".md"; !namesInCode(testkit.Read("../../docs/"+page), found[2]) {
				t.Errorf("docs/%s lacks %s", page, found[2])
			}
		}
	}
}

// namesInCode reports whether a page has the whole name in a code span or block, so that "url" is not found in "issuer_url" or in prose.
func namesInCode(page, name string) bool {
	whole := regexp.MustCompile(`(^|[^\w-])` + regexp.QuoteMeta(name) + `($|[^\w-])`)
	return slices.ContainsFunc(regexp.MustCompile("(?s)```.*?```|`[^`]+`").FindAllString(page, -1), whole.MatchString)
}

func commandLine(cmd *cobra.Command) []string {
	entries := []string{"command " + cmd.CommandPath()}
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		entries = append(entries, fmt.Sprintf("flag %s --%s %s default %q", cmd.CommandPath(), f.Name, f.Value.Type(), f.DefValue))
		if f.Shorthand != "" {
			entries = append(entries, fmt.Sprintf("flag %s --%s short -%s", cmd.CommandPath(), f.Name, f.Shorthand))
		}
	})
	if cmd.Name() == "completion" {
		return entries // Its shells are cobra's own commands.
	}
	for _, sub := range cmd.Commands() {
		entries = append(entries, commandLine(sub)...)
	}
	return entries
}

// extraVariables are those that match no key with a single value.
var extraVariables = []string{
	"TOKENBROKER_CONFIG", "TOKENBROKER_TARGETS", "TOKENBROKER_SUBJECT_TOKEN", "TOKENBROKER_CLIENT_SECRET",
}

// fileKeys lists the keys that a settings file may have, from the source of one of config's structs.
func fileKeys(structName string) (keys []string) {
	declaration := regexp.MustCompile(`(?s)\b` + structName + ` struct \{.*?\}`)
	for _, file := range testkit.Must(filepath.Glob("../../internal/config/*.go")) {
		fields := declaration.FindString(testkit.Read(file))
		for _, tag := range regexp.MustCompile(`yaml:"(\w+)"`).FindAllStringSubmatch(fields, -1) {
			if !config.IsSecretVariable(config.Prefix + strings.ToUpper(tag[1])) {
				keys = append(keys, tag[1])
			}
		}
	}
	return keys
}

func settingsAndRoutes() (entries []string) {
	for kind, names := range map[string][]string{
		"setting ": append(fileKeys("topKeys"), extraVariables...), "setting target ": fileKeys("targetKeys"),
		"setting provider ": providers.Names(), "route ": sidecar.Routes(),
	} {
		for _, name := range names {
			entries = append(entries, kind+name)
		}
	}
	for _, code := range []client.Code{
		client.Internal, client.BadRequest, client.NoBroker, client.UnknownTarget,
		client.IssuerUnavailable, client.CredentialRejected, client.AccessDenied, client.TokenInvalid,
	} {
		entries = append(entries, fmt.Sprintf("error %s exit %d status %d", code, fault.ExitCode(code), fault.HTTPStatus(code)))
	}
	return entries
}

// metricNames reads a real broker, after making each metric appear.
func metricNames(t *testing.T) (entries []string) {
	w := testkit.NewWorld(t)
	testkit.Write(t, w.TokenFile, w.NewAPIToken("tofu", devissuer.APITokenOptions{Expiry: time.Now().Add(time.Hour)}))
	broker := serve(t, w, "METRICS_ADDR=127.0.0.1:0", "TARGETS=argocd", "TARGET_ARGOCD_URL="+w.URL, "TARGET_ARGOCD_PROXY_ADDR=127.0.0.1:0")
	command(t, nil, "token", "argocd", "--dir", w.Dir).wantExit(t, 0)
	broker.awaitOutput(t, "proxying")
	addresses := regexp.MustCompile(`"address":"(?:http://)?([^"]+)`).FindAllStringSubmatch(broker.stderr.String(), -1)
	var metrics []byte
	for _, address := range slices.Backward(addresses) { // The proxy, then metrics_addr.
		reply, err := http.Get("http://" + address[1] + "/metrics")
		testkit.Check(t, err)
		metrics, _ = io.ReadAll(reply.Body)
		_ = reply.Body.Close()
	}
	for _, m := range regexp.MustCompile(`# TYPE (\S+ \S+)\n\w+(\{.*\})`).FindAllStringSubmatch(string(metrics), -1) {
		entries = append(entries, "metric "+m[1]+" "+regexp.MustCompile(`="[^"]*"`).ReplaceAllString(m[2], ""))
	}
	return entries
}
