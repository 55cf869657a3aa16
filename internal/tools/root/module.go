package root

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	hcljson "github.com/hashicorp/hcl/v2/json"
)

// A module is the blocks of one folder, with its override files applied.
type module struct {
	blocks []block
}

type block struct {
	kind      string
	labels    []string
	place     string
	arguments arguments
}

// schema lists blocks with the number of their labels, which JSON needs in order to tell a label from an argument.
func schema(labels map[string]int) *hcl.BodySchema {
	s := &hcl.BodySchema{}
	for kind, count := range labels {
		s.Blocks = append(s.Blocks, hcl.BlockHeaderSchema{Type: kind, LabelNames: make([]string, count)})
	}
	return s
}

// readModule returns nil for a folder without OpenTofu's files.
func readModule(folder string) *module {
	primary, overrides := listFiles(folder)
	if len(primary)+len(overrides) == 0 {
		return nil
	}
	m := &module{}
	for _, name := range primary {
		m.blocks = append(m.blocks, readBlocks(filepath.Join(folder, name))...)
	}
	for _, name := range overrides {
		for _, b := range readBlocks(filepath.Join(folder, name)) {
			m.override(b)
		}
	}
	return m
}

// listFiles follows OpenTofu: a.tofu hides a.tf, and a.tofu.json hides a.tf.json.
func listFiles(folder string) (primary, overrides []string) {
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		name := entry.Name()
		native := strings.TrimSuffix(name, ".json")
		extension := filepath.Ext(native)
		base := strings.TrimSuffix(native, extension)
		if extension != ".tf" && extension != ".tofu" || strings.HasPrefix(name, ".") {
			continue
		}
		if _, err := os.Stat(filepath.Join(folder, base+".tofu"+name[len(native):])); err == nil && extension == ".tf" {
			continue
		}
		if base == "override" || strings.HasSuffix(base, "_override") {
			overrides = append(overrides, name)
		} else {
			primary = append(primary, name)
		}
	}
	return primary, overrides
}

// parse returns an empty body for a file with an error.
func parse(path string) hcl.Body {
	var file *hcl.File
	var problems hcl.Diagnostics
	if content := readFile(path); strings.HasSuffix(path, ".json") {
		file, problems = hcljson.Parse(content, path)
	} else {
		file, problems = hclsyntax.ParseConfig(content, path, hcl.InitialPos)
	}
	if problems.HasErrors() {
		return hcl.EmptyBody()
	}
	return file.Body
}

// readBlocks returns a file's blocks, and those inside `terraform` as if they stood beside it.
func readBlocks(path string) []block {
	content, _, _ := parse(path).PartialContent(schema(map[string]int{
		"terraform": 0, "provider": 1, "module": 1, "resource": 2, "data": 2, "ephemeral": 2,
	}))
	var blocks []block
	for _, top := range content.Blocks {
		found := hcl.Blocks{top}
		if top.Type == "terraform" {
			settings, _, _ := top.Body.PartialContent(schema(map[string]int{"backend": 1, "cloud": 0, "required_providers": 0}))
			found = settings.Blocks
		}
		for _, b := range found {
			a := arguments{}
			a.addBody("", b.Body)
			blocks = append(blocks, block{b.Type, b.Labels, fmt.Sprintf("%s:%d", path, b.DefRange.Start.Line), a})
		}
	}
	return blocks
}

// override replaces the backend whole. In any other block it replaces the arguments that it names.
func (m *module) override(b block) {
	if b.keepsState() {
		m.blocks = slices.DeleteFunc(m.blocks, block.keepsState)
	}
	for i, old := range m.blocks {
		if b.kind != "required_providers" && old.kind == b.kind && slices.Equal(old.labels, b.labels) && old.arguments["alias"] == b.arguments["alias"] {
			old.arguments.replace(b.arguments)
			m.blocks[i].place += " and " + b.place
			return
		}
	}
	m.blocks = append(m.blocks, b)
}

func (b block) keepsState() bool { return b.kind == "backend" || b.kind == "cloud" }

// backend returns nil if there is none.
func (m *module) backend() *block {
	if i := slices.IndexFunc(m.blocks, func(b block) bool { return b.kind == "backend" }); i >= 0 {
		return &m.blocks[i]
	}
	return nil
}

// providerType is the provider's own name, which a module may call by another.
func (m *module) providerType(localName string) string {
	for _, b := range slices.Backward(m.blocks) {
		if source := b.arguments[localName+".source"]; b.kind == "required_providers" && source != "" {
			return strings.ToLower(path.Base(source))
		}
	}
	return localName
}
