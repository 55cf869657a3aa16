package root

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
)

// A module is the blocks of one folder, with its override files applied.
type module struct {
	*reader
	// byName has the blocks under names such as "variable.region".
	byName map[string]*block
	// known remembers each variable and local that has been worked out.
	known values
	// key is empty for the root, and otherwise the first path of calls that led here, such as "a.b".
	key string
	// callers are the module blocks that call it.
	callers []*block
}

// A block holds the expressions of a block and its overrides, none of them evaluated yet.
type block struct {
	*hcl.Block
	*module
	place      string
	bodies     []hcl.Body
	attributes hcl.Attributes
}

// containers lists, for a file and for each block that only holds others, the blocks that matter and the
// number of their labels. JSON needs that number in order to tell a label from an argument.
var containers = map[string]map[string]int{
	"": {
		"terraform": 0, "locals": 0, "variable": 1, "provider": 1, "module": 1,
		"resource": 2, "data": 2, "ephemeral": 2, "check": 1,
	},
	"check":      {"data": 2},
	"terraform":  {"backend": 1, "cloud": 0, "required_providers": 0, "encryption": 0},
	"encryption": {"key_provider": 2},
	"arguments":  {"_": 0},
}

var (
	tfEnding       = regexp.MustCompile(`\.tf(\.json)?$`)
	overrideEnding = regexp.MustCompile(`(^|[/_])override\.\w+(\.json)?$`)
)

// readFolder reads the module with a key, and those that it calls. A folder is read once, however often it is called.
// As in OpenTofu, a.tofu hides a.tf, a.tofu.json hides a.tf.json, and overrides come last.
func (r *reader) readFolder(key string) *module {
	folder := r.folders[key]
	if r.files != (disk{}) {
		folder = "tfconfig/m-" + key
	}
	if r.byFolder[folder] == nil {
		var primary, overrides []string
		files := list(r.files, folder, `^[^.].*\.(tf|tofu)`)
		for _, file := range files {
			twin := tfEnding.ReplaceAllString(file, ".tofu$1")
			switch {
			case twin != file && slices.Contains(files, twin):
			case overrideEnding.MatchString(file):
				overrides = append(overrides, file)
			default:
				primary = append(primary, file)
			}
		}
		r.byFolder[folder] = r.readModule(key, append(primary, overrides...)...)
	}
	return r.byFolder[folder]
}

// readModule reads files as one module.
func (r *reader) readModule(key string, files ...string) *module {
	m := &module{r, map[string]*block{}, values{}, key, nil}
	for _, file := range files {
		m.add(parseOutline(r.read(r.files, file), file), "")
	}
	return m
}

func blocksOf(body hcl.Body, container string) hcl.Blocks {
	var schema hcl.BodySchema
	for kind, labels := range containers[container] {
		schema.Blocks = append(schema.Blocks, hcl.BlockHeaderSchema{Type: kind, LabelNames: make([]string, labels)})
	}
	content, _, _ := body.PartialContent(&schema)
	return content.Blocks
}

// add takes in the blocks of a body. A block overrides an earlier one of the same name.
func (m *module) add(body hcl.Body, container string) {
	for _, found := range blocksOf(body, container) {
		if containers[found.Type] != nil {
			m.add(found.Body, found.Type)
			continue
		}
		place := fmt.Sprintf("%s:%d", found.DefRange.Filename, found.DefRange.Start.Line)
		b := &block{found, m, place, nil, hcl.Attributes{}}
		b.override(found.Body)
		name := strings.Join(append([]string{b.Type}, b.Labels...), ".")
		if b.Type == Provider {
			name += b.constant("alias")[""]
		}
		switch earlier := m.byName[name]; {
		case b.Type == Backend || b.Type == "cloud":
			m.byName[Backend] = b
		case earlier == nil:
			m.byName[name], m.blocks = b, append(m.blocks, b)
			if b.Type == "module" {
				called := m.readFolder(strings.TrimPrefix(m.key+"."+b.Labels[0], "."))
				called.callers = append(called.callers, b)
			}
		default:
			earlier.override(found.Body)
		}
	}
}

// override puts a body on top of those that the block has. Its nested block named _ counts as part of it,
// since that holds the arguments whose names OpenTofu would take for its own.
func (b *block) override(body hcl.Body) {
	attributes, _ := body.JustAttributes() // It complains of nested blocks, and still returns the attributes.
	maps.Copy(b.attributes, attributes)
	b.bodies = append(b.bodies, body)
	for _, escaped := range blocksOf(body, "arguments") {
		b.override(escaped.Body)
	}
}

// expression is nil if the block, or the argument, is absent.
func (b *block) expression(name string) hcl.Expression {
	if b == nil || b.attributes[name] == nil {
		return nil
	}
	return b.attributes[name].Expr
}

// constant is an argument that needs nothing to be worked out.
func (b *block) constant(name string) Arguments { return flatten(literal(b.expression(name))) }

// providerType is the provider's own name, which a module may call by another.
func (m *module) providerType(localName string) string {
	source := m.byName["required_providers"].constant(localName)["source"]
	return strings.ToLower(path.Base(cmp.Or(source, localName)))
}
