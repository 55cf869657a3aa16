// Package root reads the blocks of an OpenTofu root that say how to reach a
// service. It evaluates no variable and calls no function, and it passes over
// whatever it cannot read, which OpenTofu itself will report.
package root

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/providers"
)

// Options are what OpenTofu's command line and variables say about the root.
type Options struct {
	Folder string
	// DataFolder is TF_DATA_DIR.
	DataFolder string
	// BackendConfig has the values of -backend-config: files, and name=value pairs.
	BackendConfig []string
	// These are init's -backend=false, -reconfigure and -migrate-state.
	NoBackend, Reconfigure, Migrate bool
}

// path resolves a name as OpenTofu does, which works in the root's folder.
func (o Options) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(o.Folder, name)
}

func (o Options) dataFile(name string) string {
	return o.path(filepath.Join(cmp.Or(o.DataFolder, ".terraform"), name))
}

// A Root is what was found in a root module and the modules that it calls.
type Root struct {
	// Blocks include an empty one for a provider that is used and never configured.
	Blocks   []providers.Block
	HasFiles bool
	// HasRemoteModules means that init has something to download.
	HasRemoteModules bool
	// StartsPrograms means that there is a provisioner or an external data source.
	StartsPrograms bool
}

// Read follows local modules, and others once init has installed them.
func Read(options Options) Root {
	top := readModule(options.Folder)
	if top == nil {
		return Root{}
	}
	w := walk{Root: Root{HasFiles: true}, installed: installedModules(options), seen: map[string]bool{}}
	if !options.NoBackend {
		w.Blocks = backends(top.backend(), options)
	}
	w.visit(top, options.Folder, "")
	for _, use := range w.uses {
		// Which configuration a called module is handed is not followed, so any of the type will do there.
		configured := slices.ContainsFunc(w.Blocks, func(b providers.Block) bool {
			return b.Kind == providers.ProviderBlock && b.Type == use.Type && (b.Arguments["alias"] == "" || !use.inRoot)
		})
		if !configured {
			w.Blocks = append(w.Blocks, use.Block)
		}
	}
	return w.Root
}

type walk struct {
	Root
	// installed maps a module's key, such as "a.b", to its folder.
	installed map[string]string
	seen      map[string]bool
	uses      []use
}

// A use is a resource that relies on its provider's default configuration.
type use struct {
	providers.Block
	inRoot bool
}

func (w *walk) visit(m *module, folder, key string) {
	resolved, _ := filepath.EvalSymlinks(folder)
	if m == nil || w.seen[resolved] {
		return
	}
	w.seen[resolved] = true
	for _, b := range m.blocks {
		switch b.kind {
		case "provider":
			w.Blocks = append(w.Blocks, providers.Block{Kind: providers.ProviderBlock, Type: m.providerType(b.labels[0]), Place: b.place, Arguments: b.arguments})
		case "resource", "data", "ephemeral":
			w.resource(m, b, key == "")
		case "module":
			childKey, source := strings.TrimPrefix(key+"."+b.labels[0], "."), b.arguments["source"]
			child := filepath.Join(folder, source)
			if !strings.HasPrefix(source, "./") && !strings.HasPrefix(source, "../") {
				w.HasRemoteModules, child = true, w.installed[childKey]
			}
			if child != "" {
				w.visit(readModule(child), child, childKey)
			}
		}
	}
}

func (w *walk) resource(m *module, b block, inRoot bool) {
	w.StartsPrograms = w.StartsPrograms || b.labels[0] == "external" || b.arguments["provisioner"] != ""
	if b.labels[0] == "terraform_remote_state" && b.arguments["config"] != providers.Computed {
		w.Blocks = append(w.Blocks, providers.Block{
			Kind: providers.RemoteStateBlock, Type: b.arguments["backend"], Place: b.place, Arguments: b.arguments.under("config"),
		})
	}
	if name, _, _ := strings.Cut(b.labels[0], "_"); name != "terraform" && b.arguments["provider"] == "" {
		w.uses = append(w.uses, use{providers.Block{Kind: providers.ProviderBlock, Type: m.providerType(name), Place: b.place}, inRoot})
	}
}

func installedModules(options Options) map[string]string {
	var manifest struct{ Modules []struct{ Key, Dir string } }
	_ = json.Unmarshal(readFile(options.dataFile("modules/modules.json")), &manifest)
	folders := map[string]string{}
	for _, m := range manifest.Modules {
		folders[m.Key] = options.path(m.Dir)
	}
	return folders
}

// readFile returns nothing for what is not an ordinary file, since a pipe can be read only once.
func readFile(path string) []byte {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	content, _ := os.ReadFile(path)
	return content
}
