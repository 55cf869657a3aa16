package root

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
)

// A module is the blocks of one folder, with its override files applied.
type module struct {
	*reader
	folder string
	// blocks are in the order of the files. byName has them under names such as "variable.region".
	blocks []*block
	byName map[string]*block
	// callers are the module blocks that call it. The root has none.
	callers []*block
	// values remembers each variable and local that has been worked out.
	values map[string]cty.Value
}

// A block holds the expressions of a block and its overrides, none of them evaluated yet.
type block struct {
	*hcl.Block
	module     *module
	place      string
	bodies     []hcl.Body
	attributes hcl.Attributes
}

// containers lists, for a file and for each block that only holds others, the blocks that matter and the
// number of their labels. JSON needs that number in order to tell a label from an argument.
var containers = map[string]map[string]int{
	"": {
		"terraform": 0, "run": 1, "locals": 0, "variable": 1, "provider": 1, "module": 1,
		"resource": 2, "data": 2, "ephemeral": 2, "check": 1,
	},
	"check":      {"data": 2},
	"terraform":  {"backend": 1, "cloud": 0, "required_providers": 0, "encryption": 0},
	"encryption": {"key_provider": 2},
	"run":        {"module": 0},
}

func blocksOf(body hcl.Body, labels map[string]int) hcl.Blocks {
	var schema hcl.BodySchema
	for kind, count := range labels {
		schema.Blocks = append(schema.Blocks, hcl.BlockHeaderSchema{Type: kind, LabelNames: make([]string, count)})
	}
	content, _, _ := body.PartialContent(&schema)
	return content.Blocks
}

// newModule reads the named files of a folder.
func (r *reader) newModule(folder string, names ...string) *module {
	m := &module{reader: r, folder: folder, byName: map[string]*block{}, values: map[string]cty.Value{}}
	for _, name := range names {
		name = path.Join(folder, name)
		m.add(parse(r.read(r.files, name), name), "")
	}
	r.modules = append(r.modules, m)
	return m
}

// list returns the sorted names of the files in a folder that have one of the endings.
func list(files fs.FS, folder string, endings ...string) (names []string) {
	entries, _ := fs.ReadDir(files, folder)
	for _, entry := range entries {
		for _, ending := range endings {
			if strings.HasSuffix(strings.TrimSuffix(entry.Name(), ".json"), ending) {
				names = append(names, entry.Name())
			}
		}
	}
	return names
}

// moduleFiles follows OpenTofu: a.tofu hides a.tf, a.tofu.json hides a.tf.json, and overrides come last.
func moduleFiles(files fs.FS, folder string) []string {
	var primary, overrides []string
	names := list(files, folder, ".tf", ".tofu")
	for _, name := range names {
		native := strings.TrimSuffix(name, ".json")
		base := strings.TrimSuffix(native, path.Ext(native))
		twin := base + ".tofu" + name[len(native):]
		switch _, hasTwin := slices.BinarySearch(names, twin); {
		case name[0] == '.', hasTwin && twin != name:
		case strings.HasSuffix("_"+base, "_override"):
			overrides = append(overrides, name)
		default:
			primary = append(primary, name)
		}
	}
	return append(primary, overrides...)
}

// add takes in the blocks of a body. A block overrides an earlier one of the same name.
func (m *module) add(body hcl.Body, container string) {
	for _, found := range blocksOf(body, containers[container]) {
		if containers[found.Type] != nil {
			m.add(found.Body, found.Type)
			continue
		}
		place := fmt.Sprintf("%s:%d", found.DefRange.Filename, found.DefRange.Start.Line)
		b := &block{found, m, place, []hcl.Body{found.Body}, hcl.Attributes{}}
		// The block named _ holds arguments whose names OpenTofu would otherwise take for its own.
		for _, escaped := range blocksOf(found.Body, map[string]int{"_": 0}) {
			b.bodies = append(b.bodies, escaped.Body)
		}
		for _, body := range b.bodies {
			attributes, _ := body.JustAttributes() // It complains of nested blocks, and still returns the attributes.
			maps.Copy(b.attributes, attributes)
		}
		name := strings.Join(append([]string{b.Type}, b.Labels...), ".") + b.constant("alias")
		switch earlier := m.byName[name]; {
		case b.Type == "backend" || b.Type == "cloud":
			m.byName["backend"] = b
		case earlier == nil || container == "run":
			m.byName[name], m.blocks = b, append(m.blocks, b)
		default:
			earlier.bodies = append(earlier.bodies, b.bodies...)
			maps.Copy(earlier.attributes, b.attributes)
		}
	}
}

// expression is nil if the block, or the argument, is absent.
func (b *block) expression(name string) hcl.Expression {
	if b == nil || b.attributes[name] == nil {
		return nil
	}
	return b.attributes[name].Expr
}

// constant is the text of an argument that needs nothing to be worked out.
func (b *block) constant(name string) string { return flatten(literal(b.expression(name)))[""] }

// providerType is the provider's own name, which a module may call by another.
func (m *module) providerType(localName string) string {
	required := flatten(literal(m.byName["required_providers"].expression(localName)))
	return strings.ToLower(path.Base(cmp.Or(required["source"], localName)))
}
