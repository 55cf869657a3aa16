package main

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"net/http"
	"os"
	"os/exec"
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
func TestSurface(t *testing.T) {
	const path = "testdata/surface.txt"
	promised := slices.DeleteFunc(strings.Split(testkit.Read(path), "\n"), func(line string) bool { return line == "" })
	current := slices.Concat(goAPI(t), commandLine(newRootCommand()), settingsAndRoutes(), metricNames(t), hubSurface(t))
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
	pages := map[string]string{"command": "commands", "flag": "commands", "setting": "settings", "route": "socket", "metric": "monitoring", "hub": "hub"}
	name := regexp.MustCompile(`^(\w+) .*?(--[\w-]+|tokenbroker_\w+|/\S+|\w[\w-]*$)`)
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
	for _, sub := range cmd.Commands() {
		entries = append(entries, commandLine(sub)...)
	}
	return entries
}

func settingsAndRoutes() (entries []string) {
	for kind, names := range map[string][]string{
		"setting ": append(config.Keys(), config.ExtraVariables...), "setting target ": config.TargetKeys(),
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

func goAPI(t *testing.T) (entries []string) {
	listing, err := exec.Command("go", "list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}", "../../...").Output()
	testkit.Check(t, err)
	compiled := map[string]string{}
	for line := range strings.Lines(string(listing)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		compiled[path] = file
	}
	loader := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(compiled[path]) })
	for path := range compiled {
		if !strings.HasPrefix(path, "github.com/tokenbroker/tokenbroker/") || strings.Contains(path, "/internal/") || strings.Contains(path, "/cmd/") {
			continue
		}
		pkg := testkit.Must(loader.Import(path))
		for _, name := range pkg.Scope().Names() {
			entries = append(entries, describe("go "+pkg.Name(), pkg.Scope().Lookup(name))...)
		}
	}
	return entries
}

func describe(owner string, object types.Object) []string {
	if !object.Exported() {
		return nil
	}
	name := owner + "." + object.Name()
	switch object := object.(type) {
	case *types.Const:
		return []string{name + " " + spell(object.Type()) + " = " + object.Val().String()}
	case *types.TypeName:
		return describeType(name, object.Type())
	}
	return []string{name + " " + spell(object.Type())}
}

func describeType(name string, t types.Type) []string {
	entries := []string{name + " type " + spell(t.Underlying())}
	if fields, ok := t.Underlying().(*types.Struct); ok {
		entries = []string{name + " type struct"}
		for i := range fields.NumFields() {
			for _, field := range describe(name, fields.Field(i)) {
				entries = append(entries, strings.TrimSpace(field+" "+fields.Tag(i)))
			}
		}
	}
	if types.Comparable(t) {
		entries = append(entries, name+" comparable")
	}
	for prefix, receiver := range map[string]types.Type{name: t, name + "(pointer)": types.NewPointer(t)} {
		for method := range types.NewMethodSet(receiver).Methods() {
			if receiver == t || types.NewMethodSet(t).Lookup(method.Obj().Pkg(), method.Obj().Name()) == nil {
				entries = append(entries, describe(prefix, method.Obj())...)
			}
		}
	}
	return entries
}

// spell leaves out the names of parameters, which may change.
func spell(t types.Type) string {
	return regexp.MustCompile(`(\(|, )\w+ `).ReplaceAllString(types.TypeString(t, (*types.Package).Name), "$1")
}
