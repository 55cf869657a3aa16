// Package root reads the blocks of an OpenTofu root that say how to reach a service. It resolves locals and
// variables as the call would, and takes all else for unknown. The work is linear in the root's size.
package root

import (
	"archive/zip"
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/zclconf/go-cty/cty"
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

// maxEvaluation ends an expression that would take hours, such as "x${1e99999999}". Others take microseconds.
const maxEvaluation = 2 * time.Second

type reader struct {
	Command
	// types are those of the blocks to evaluate.
	types []string
	// files is the disk, or the copy of the root inside a saved plan.
	files fs.FS
	// top is the root's own module. blocks has those of all modules, in the order of the files.
	top    *module
	blocks []*block
	// folders has the folder of each module under its key. byFolder has the modules that have been read.
	folders  map[string]string
	byFolder map[string]*module
	// inputs reads the values of the root's variables, once, and only if one is needed.
	inputs   func() values
	deadline *time.Timer
	// err is a limit that was passed.
	err error
}

// Read returns the blocks of the given types that a call may use, with an empty one for a provider that
// is used and never configured. The error says which limit the root has passed.
func Read(c Command, types []string) ([]Block, error) {
	r := &reader{Command: c, types: types, files: disk{}, folders: map[string]string{}, byFolder: map[string]*module{}}
	r.inputs = sync.OnceValue(r.readInputs)
	// A saved plan is applied with its own copy of the root. In an encrypted one that is out of reach.
	if plan, err := zip.OpenReader(c.path(c.savedPlan)); err == nil {
		defer plan.Close()
		r.files = plan
	}
	r.readModules()
	if r.err != nil {
		return nil, r.err
	}
	encryption := []byte(c.environment["TF_ENCRYPTION"]) // It is HCL or JSON.
	r.top.add(parse(encryption, "TF_ENCRYPTION"), "encryption")
	r.top.add(parse(encryption, "TF_ENCRYPTION.json"), "encryption")

	r.deadline = time.NewTimer(maxEvaluation)
	evaluated := make(chan []Block, 1)
	go func() { evaluated <- append(r.backends(), r.providers()...) }()
	select {
	case blocks := <-evaluated:
		return blocks, r.err
	case <-r.deadline.C:
		return nil, fmt.Errorf("the arguments of its providers take more than %s to work out", maxEvaluation)
	}
}

// readModules takes the folders of called modules from the list that init keeps, since OpenTofu starts no provider
// while one is missing there.
func (r *reader) readModules() {
	var installed struct{ Modules []struct{ Key, Dir string } }
	_ = json.Unmarshal(r.read(disk{}, r.dataFile("modules/modules.json")), &installed)
	for _, m := range installed.Modules {
		r.folders[m.Key] = r.path(m.Dir)
	}
	r.folders[""] = r.path(r.value("config")) // import can take its providers from another folder.
	r.top = r.readFolder("")
	if r.Name == "test" {
		for key := range r.folders {
			if strings.HasPrefix(key, "test.") {
				r.readFolder(key)
			}
		}
		for _, folder := range []string{".", cmp.Or(r.value("test-directory"), "tests")} {
			for _, file := range list(disk{}, r.path(folder), `\.(tf|tofu)test(\.hcl)?`) {
				r.readModule("", file)
			}
		}
	}
}

// providers evaluates the blocks of providers, key providers and remote states.
func (r *reader) providers() (blocks []Block) {
	var resources []*block
	// configured has each provider's type, and whether one of its blocks has no alias.
	configured := map[string]bool{}
	for _, b := range r.blocks {
		found := Block{Kind: b.Type, Place: b.place}
		switch {
		case b.Type == Provider:
			found.Type = b.providerType(b.Labels[0])
			configured[found.Type] = configured[found.Type] || b.expression("alias") == nil
		case b.Type == KeyProvider:
			found.Type = b.Labels[0]
		case len(b.Labels) < 2:
		case b.Labels[0] == "terraform_remote_state" && b.expression("backend") != nil:
			found.Kind, found.Type = RemoteState, flatten(b.evaluate(b.expression("backend")))[""]
		case b.expression("provider") == nil:
			resources = append(resources, b)
		}
		if !slices.Contains(r.types, found.Type) {
			continue
		}
		found.Arguments = flatten(cty.ObjectVal(b.values()))
		if found.Kind == RemoteState {
			if found.Arguments["config"] == Computed {
				continue
			}
			found.Arguments = found.Under("config")
		}
		blocks = append(blocks, found)
	}
	for _, b := range resources {
		name, _, _ := strings.Cut(b.Labels[0], "_")
		name = b.providerType(name)
		// Which block a called module is handed is not followed, so any of the type will do there.
		hasDefault, hasAny := configured[name]
		if slices.Contains(r.types, name) && !hasDefault && (b.module == r.top || !hasAny) {
			configured[name] = true
			blocks = append(blocks, Block{Provider, name, b.place, nil})
		}
	}
	return blocks
}
