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
}

var (
	tfEnding       = regexp.MustCompile(`\.tf(\.json)?$`)
	overrideEnding = regexp.MustCompile(`(^|[/_])override\.\w+(\.json)?$`)
)

// readFolder follows OpenTofu: a.tofu hides a.tf, a.tofu.json hides a.tf.json, and overrides come last.
func (r *reader) readFolder(folder string) {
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
	r.readModule(append(primary, overrides...)...)
}

// readModule reads files as one module. The first module is the root's own.
func (r *reader) readModule(files ...string) {
	m := &module{r, map[string]*block{}, values{}}
	r.top = cmp.Or(r.top, m)
	for _, file := range files {
		m.add(parse(r.read(r.files, file), file), "")
	}
}

// add takes in the blocks of a body. A block overrides an earlier one of the same name.
func (m *module) add(body hcl.Body, container string) {
	var schema hcl.BodySchema
	for kind, labels := range containers[container] {
		schema.Blocks = append(schema.Blocks, hcl.BlockHeaderSchema{Type: kind, LabelNames: make([]string, labels)})
	}
	content, _, _ := body.PartialContent(&schema)
	for _, found := range content.Blocks {
		if containers[found.Type] != nil {
			m.add(found.Body, found.Type)
			continue
		}
		place := fmt.Sprintf("%s:%d", found.DefRange.Filename, found.DefRange.Start.Line)
		attributes, _ := found.Body.JustAttributes() // It complains of nested blocks, and still returns the attributes.
		b := &block{found, m, place, []hcl.Body{found.Body}, attributes}
		name := strings.Join(append([]string{b.Type}, b.Labels...), ".") + b.constant("alias")[""]
		switch earlier := m.byName[name]; {
		case b.Type == Backend || b.Type == "cloud":
			m.byName[Backend] = b
		case earlier == nil || earlier.attributes == nil:
			m.byName[name], m.blocks = b, append(m.blocks, b)
		default:
			earlier.bodies = append(earlier.bodies, found.Body)
			maps.Copy(earlier.attributes, attributes)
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

// constant is an argument that needs nothing to be worked out.
func (b *block) constant(name string) Arguments { return flatten(literal(b.expression(name))) }

// providerType is the provider's own name, which a module may call by another.
func (m *module) providerType(localName string) string {
	source := m.byName["required_providers"].constant(localName)["source"]
	return strings.ToLower(path.Base(cmp.Or(source, localName)))
}
