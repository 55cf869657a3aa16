package main

import (
	"io/fs"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/testkit"
	"github.com/tokenbroker/tokenbroker/providers"
)

// layers is the order of the packages. Each may import only those before it.
var layers = strings.Fields(`
	budget text fault yamltree files transport process jwt selfsigned cluster
	exchange renewal broker broker/client providers
	hubwire target source hub/grants config
	doctor engine
	listen proxy tools
	sidecar hub
	devissuer testkit hubtest
	check connect cmd/tokenbroker`)

const module = "github.com/tokenbroker/tokenbroker/"

// layerOf is a package's place in layers, or that of the package that it lies within, or -1.
func layerOf(path string) int {
	name := strings.TrimPrefix(strings.TrimPrefix(path, module), "internal/")
	if i := slices.Index(layers, name); i >= 0 {
		return i
	}
	parent, _, _ := strings.Cut(name, "/")
	return slices.Index(layers, parent)
}

func TestImportsGoOneWay(t *testing.T) {
	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "../../...").Output()
	testkit.Check(t, err)
	for line := range strings.Lines(string(listing)) {
		paths := strings.Fields(line)
		if layerOf(paths[0]) < 0 {
			t.Errorf("%s has no place in layers", paths[0])
		}
		for _, imported := range paths[1:] {
			if strings.HasPrefix(imported, module) && layerOf(imported) > layerOf(paths[0]) {
				t.Errorf("%s imports %s, which comes after it", paths[0], imported)
			}
		}
	}
}

func TestOnlyProvidersKnowsAProvider(t *testing.T) {
	names := strings.Join(providers.Names(), "|")
	knowledge := regexp.MustCompile(`(?i)provider(\.Name|\)\.Name)?\s*([!=]?=|:)\s*"(` + names + `)"|providers\.(Lookup|Get)\("\w|provider(\([^()]*\))?\.(Git|Kubeconfig)\b|Get\([^()]*\)\.(Git|Kubeconfig)\b`)
	for _, root := range []string{"../../cmd", "../../internal", "../../broker", "../../exchange"} {
		testkit.Check(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
			if strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") {
				if found := knowledge.FindString(testkit.Read(path)); found != "" {
					t.Errorf("%s has %s: give providers.Provider a field or a method for the behaviour", path, found)
				}
			}
			return err
		}))
	}
}
