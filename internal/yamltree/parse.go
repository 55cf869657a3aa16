package yamltree

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// maxRepeated bounds the values that aliases and merge keys may add.
const maxRepeated = 400_000

// A parser converts the library's nodes.
type parser struct {
	file string
	// anchors has each anchored node once it is whole.
	anchors  map[*yaml.Node]Node
	repeated int
	err      error
}

// Mistake is an error on one line of a file.
func Mistake(file string, line int, problem, cure string) error {
	return fault.Usage(fmt.Sprintf("%s:%d: %s", file, line, problem), cure)
}

// Parse returns the documents that are not empty. Its errors give a line number
// and never the library's words, which may quote a misplaced secret.
func Parse(file string, content []byte) (documents []Node, err error) {
	// Pages and word processors put no-break spaces in indentation.
	decoder := yaml.NewDecoder(strings.NewReader(strings.ReplaceAll(text.Decode(content), "\u00a0", " ")))
	p := parser{file: file, anchors: map[*yaml.Node]Node{}}
	for p.err == nil {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			line := 1
			if syntax, ok := errors.AsType[*yaml.LoadError](err); ok {
				line = max(syntax.Mark.Line, 1)
			}
			return nil, Mistake(file, line, "this is not valid YAML",
				"indent with spaces, not tabs; close quotes and brackets; save it as UTF-8; render a template first")
		}
		for _, root := range p.convert(&document).Children {
			if root.Exists() {
				documents = append(documents, root)
			}
		}
	}
	return nil, p.err
}

func (p *parser) convert(from *yaml.Node) Node {
	if from.Alias != nil {
		anchored, isWhole := p.anchors[from.Alias]
		if !isWhole {
			p.repeated = maxRepeated + 1 // An alias inside its own anchor expands for ever.
		}
		return p.repeat(anchored, from.Line)
	}
	n := Node{Line: from.Line, size: 1 + len(from.Value)/16}
	if from.ShortTag() != "!!null" {
		n.Kind, n.Text = from.Kind, from.Value
	}
	for _, child := range from.Content {
		converted := p.convert(child)
		n.Children = append(n.Children, converted)
		n.size += converted.size
	}
	from.Content = nil // The library's nodes are most of a large file's memory, so each is let go.
	if n.Kind == yaml.MappingNode {
		n.Children = p.entries(n.Children)
	}
	if from.Anchor != "" {
		p.anchors[from] = n
	}
	return n
}

// repeat counts a node that is used once more. Past the limit it returns nothing.
func (p *parser) repeat(n Node, line int) Node {
	if p.repeated += n.size; p.repeated > maxRepeated {
		p.err = Mistake(p.file, line, "aliases expand too far", "use fewer of them")
		return Node{Line: line}
	}
	return n
}

// entries gives each value of a mapping its key, and then adds what the merge key brings.
// A merge key that names no mapping stays as an entry, so that its reader decides how much that mistake spoils.
func (p *parser) entries(keysAndValues []Node) (entries []Node) {
	var merged []Node
	lines := map[string]int{}
	for pair := range slices.Chunk(keysAndValues, 2) {
		key, entry := pair[0], pair[1]
		if key.Text == "<<" {
			merged = append(merged, entry.Items()...)
			continue
		}
		entry.Key, entry.Line, entry.Repeats = key.Text, key.Line, lines[key.Text]
		lines[entry.Key] = entry.Line
		entries = append(entries, entry)
	}
	for _, mapping := range merged {
		if mapping.Exists() && mapping.Kind != yaml.MappingNode {
			mapping.Children = []Node{{Key: "<<", Line: mapping.Line}}
		}
		for _, entry := range p.repeat(mapping, mapping.Line).Children {
			// A key that the merged mapping repeats is kept, since it is a mistake that readers report.
			if lines[entry.Key] == 0 || entry.Repeats != 0 {
				lines[entry.Key] = entry.Line
				entries = append(entries, entry)
			}
		}
	}
	return entries
}
