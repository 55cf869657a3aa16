// Package root reads the blocks of an OpenTofu root that say how to reach a service. It resolves
// variables and locals as the call would, and calls no function. The work is linear in the root's size.
package root

import (
	"archive/zip"
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

// The kinds of Block.
const (
	Provider    = "provider"
	KeyProvider = "key_provider"
	Backend     = "backend"
	RemoteState = "terraform_remote_state with backend"
)

// A Block is a part of a root that says how to reach a service.
type Block struct {
	Kind string
	// Type is the provider's or the backend's own name, such as "helm".
	Type string
	// Place is the file and the line.
	Place string
	Arguments
}

// String names the block in a message.
func (b Block) String() string { return fmt.Sprintf("%s %q at %s", b.Kind, b.Type, b.Place) }

// maxEvaluation ends an expression that would take hours, such as "x${1e99999999}". Others take microseconds.
const maxEvaluation = 2 * time.Second

type reader struct {
	command Command
	wanted  map[string]bool
	// files is the disk, or the copy of the root inside savedPlan.
	files     fs.FS
	savedPlan string
	// modules starts with the root. byFolder has each module that another calls.
	modules  []*module
	byFolder map[string]*module
	// folders maps the key of an installed module, such as "a.b", to its folder.
	folders map[string]string
	// inputs and planInputs are read only if a variable is needed, and then once.
	inputs, planInputs func() []input
	deadline           *time.Timer
	// err is a limit that was passed.
	err error
}

// Read returns the blocks of the given types that a call may use, with an empty one for a provider that
// is used and never configured. It follows local modules, and others once init has installed them.
// The error says which limit the root has passed.
func Read(c Command, types []string) ([]Block, error) {
	r := &reader{command: c, wanted: map[string]bool{}, files: disk{}, byFolder: map[string]*module{}}
	r.inputs, r.planInputs = sync.OnceValue(r.readInputs), sync.OnceValue(r.showPlan)
	for _, name := range types {
		r.wanted[name] = true
	}
	folder := c.path(c.value("config")) // import can take its providers from another folder.
	if c.Name == "apply" && c.operand != "" {
		// A saved plan is applied with its own copy of the root. In an encrypted one that is out of reach.
		r.savedPlan = c.operand
		if plan, err := zip.OpenReader(c.path(c.operand)); err == nil {
			defer plan.Close()
			r.files, folder = plan, copyInPlan
		}
	}
	r.readModules(folder)
	if r.err != nil {
		return nil, r.err
	}
	r.deadline = time.NewTimer(maxEvaluation)
	evaluated := make(chan []Block, 1)
	go func() { evaluated <- r.blocks() }()
	select {
	case blocks := <-evaluated:
		return blocks, r.err
	case <-r.deadline.C:
		return nil, fmt.Errorf("the arguments of its providers take more than %s to work out", maxEvaluation)
	}
}

var testEndings = strings.Fields(".tftest.hcl .tofutest.hcl .tftest .tofutest")

// copyInPlan, followed by a module's key, is its folder inside a saved plan.
const copyInPlan = "tfconfig/m-"

func (r *reader) readModules(folder string) {
	var manifest struct{ Modules []struct{ Key, Dir string } }
	_ = json.Unmarshal(r.read(disk{}, r.command.dataFile("modules/modules.json")), &manifest)
	r.folders = map[string]string{}
	for _, installed := range manifest.Modules {
		r.folders[installed.Key] = r.command.path(installed.Dir)
	}
	top := r.newModule(folder, moduleFiles(r.files, folder)...)
	top.add(parse([]byte(r.command.environment["TF_ENCRYPTION"]), "TF_ENCRYPTION"), "encryption")
	top.add(parse([]byte(r.command.environment["TF_ENCRYPTION"]), "TF_ENCRYPTION.json"), "encryption")
	r.follow(top, "")
	if r.command.Name != "test" {
		return
	}
	for _, tests := range []string{".", cmp.Or(r.command.value("test-directory"), "tests")} {
		for _, name := range list(r.files, r.command.path(tests), testEndings...) {
			r.follow(r.newModule(folder, filepath.Join(tests, name)), "test")
		}
	}
}

// follow reads the modules that m calls, each folder once.
func (r *reader) follow(m *module, key string) {
	for _, call := range m.blocks {
		if call.Type != "module" {
			continue
		}
		childKey := strings.TrimPrefix(key+"."+strings.Join(call.Labels, ""), ".")
		folder, source := r.folders[childKey], call.constant("source")
		if r.files != (disk{}) {
			folder = copyInPlan + childKey
		} else if strings.HasPrefix(source, "./") || strings.HasPrefix(source, "../") {
			folder, _ = filepath.EvalSymlinks(filepath.Join(m.folder, source))
		}
		if r.byFolder[folder] == nil {
			r.byFolder[folder] = r.newModule(folder, moduleFiles(r.files, folder)...)
			r.follow(r.byFolder[folder], childKey)
		}
		r.byFolder[folder].callers = append(r.byFolder[folder].callers, call)
	}
}

func (r *reader) blocks() (blocks []Block) {
	top := r.modules[0]
	if r.command.value("backend") != "false" {
		blocks = r.backends(top.byName["backend"])
	}
	var resources []*block
	// configured has each provider's type, and whether one of its blocks has no alias.
	configured := map[string]bool{}
	for _, m := range r.modules {
		for _, b := range m.blocks {
			found := Block{Kind: Provider, Place: b.place}
			switch {
			case b.Type == Provider:
				found.Type = m.providerType(b.Labels[0])
				configured[found.Type] = configured[found.Type] || b.expression("alias") == nil
			case b.Type == KeyProvider:
				found.Kind, found.Type = KeyProvider, b.Labels[0]
			case len(b.Labels) < 2:
			case b.Labels[0] == "terraform_remote_state" && b.expression("backend") != nil:
				found.Kind, found.Type = RemoteState, flatten(m.evaluate(b.expression("backend")))[""]
			case b.expression("provider") == nil:
				resources = append(resources, b)
			}
			if !r.wanted[found.Type] {
				continue
			}
			found.Arguments = arguments(b.members())
			if found.Kind != RemoteState {
				blocks = append(blocks, found)
			} else if found.Arguments["config"] != Computed {
				blocks = append(blocks, Block{RemoteState, found.Type, b.place, found.Under("config")})
			}
		}
	}
	for _, b := range resources {
		name, _, _ := strings.Cut(b.Labels[0], "_")
		name = b.module.providerType(name)
		// Which block a called module is handed is not followed, so any of the type will do there.
		if hasDefault, hasAny := configured[name]; r.wanted[name] && !hasDefault && (b.module == top || !hasAny) {
			configured[name], blocks = true, append(blocks, Block{Provider, name, b.place, nil})
		}
	}
	return blocks
}
