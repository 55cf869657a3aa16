package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// A document is the settings file. Its errors give a line number and never the
// library's words, which may quote a misplaced secret.
type document struct {
	name, base string
	// budget bounds the work that aliases can multiply.
	budget int
	// problems gets the mistakes that leave the rest of the file readable.
	*problems
}

// maxValues is several times what MaxTargets need. A value takes hundreds of bytes to parse.
const maxValues = 100_000

func (s *Settings) readFile(setting value) error {
	path, err := setting.path()
	if err != nil {
		return err
	}
	content := s.sources.Content
	if content == nil {
		if content, err = files.ReadLimited(path, MaxFileSize); err != nil {
			return setting.wrong("cannot be read: "+err.Error(), "give the path of a YAML settings file")
		}
	}
	s.file = path
	s.document = &document{name: setting.text, base: filepath.Dir(path), budget: 4 * maxValues, problems: &s.problems}
	return s.parseFile(s.document, content)
}

func (s *Settings) parseFile(d *document, content []byte) error {
	root, err := d.parse(content)
	if err != nil || root == nil {
		return err
	}
	if err := readKeys(d, root, "the file", "", &s.top); err != nil {
		return err
	}
	if s.hub, err = d.readHub(s.top.Hub); err != nil || s.top.Targets.node == nil {
		return err
	}
	targets, err := d.entries(s.top.Targets.node, "targets", 0)
	if err != nil {
		return err
	}
	var names []string
	for _, t := range targets {
		names = append(names, t.name)
	}
	if err := s.setTargets(s.top.Targets.where, names); err != nil {
		return err
	}
	for _, t := range targets {
		if err := readKeys(d, t.node, "target "+strconv.Quote(t.name), " of target "+t.name,
			s.targets[t.name]); err != nil {
			return err
		}
	}
	return nil
}

func (d *document) parse(content []byte) (*yaml.Node, error) {
	count := func(mark string) int { return bytes.Count(content, []byte(mark)) }
	if count(",")+count("[")+count("{")+count(":")+max(count("\n"), count("\r")) > maxValues {
		return nil, d.wrong(1, fmt.Sprintf("it has more than the limit of %d lines and values", maxValues),
			"split it among several brokers")
	}
	// Pages and word processors put no-break spaces in indentation.
	decoder := yaml.NewDecoder(strings.NewReader(strings.ReplaceAll(text.Decode(content), "\u00a0", " ")))
	var root *yaml.Node
	for {
		var node yaml.Node
		err := decoder.Decode(&node)
		switch {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			line := 1
			if syntax, ok := errors.AsType[*yaml.LoadError](err); ok {
				line = max(syntax.Mark.Line, 1)
			}
			return nil, d.wrong(line, "this is not valid YAML",
				"indent with spaces, not tabs; close quotes and brackets; save the file as UTF-8")
		case len(node.Content) == 0 || isNull(node.Content[0]):
		case root != nil:
			return nil, d.wrong(node.Content[0].Line, "a second YAML document starts here",
				"remove the --- line above it")
		default:
			root = node.Content[0]
			moveValuesToTheirKeys(root)
		}
	}
}

func (d *document) wrong(line int, problem, cure string) error {
	return fault.Usage(fmt.Sprintf("%s:%d: %s", d.name, line, problem), cure)
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

// moveValuesToTheirKeys gives each value the line of its key, which a struct does not keep.
func moveValuesToTheirKeys(node *yaml.Node) {
	for i, child := range node.Content {
		if node.Kind == yaml.MappingNode && i%2 == 1 {
			if child.Alias != nil && child.Alias.Kind == yaml.ScalarNode {
				*child = *child.Alias
			}
			child.Line, child.Column = node.Content[i-1].Line, node.Content[i-1].Column
		}
		moveValuesToTheirKeys(child)
	}
}

// An entry is one key of a mapping, with its value.
type entry struct {
	name string
	node *yaml.Node
}

// entries lists a mapping in order, followed by what its merge key adds. An absent or null
// mapping has none. The library's own decoder would take quadratic time, and quadratic
// memory for a key that is repeated.
func (d *document) entries(node *yaml.Node, what string, depth int) (entries []entry, err error) {
	const deepestMerge = 100
	if node == nil || isNull(node) {
		return nil, nil
	}
	if node = cmp.Or(node.Alias, node); node.Kind != yaml.MappingNode {
		return nil, d.wrong(node.Line, what+" must be a mapping",
			"write it as indented `name: value` lines, with a space after each colon")
	}
	lines := map[string]int{}
	var merged []*yaml.Node
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := cmp.Or(pair[0].Alias, pair[0]), pair[1]
		first, isRepeated := lines[key.Value]
		switch lines[key.Value] = pair[0].Line; {
		case key.Kind != yaml.ScalarNode || depth > deepestMerge:
			return nil, d.wrong(node.Line, "a key here is not a name, or its merge keys go too deep",
				"use plain names, and fewer merge keys")
		case isRepeated:
			return nil, d.wrong(pair[0].Line,
				fmt.Sprintf("%s is already set on line %d", text.Quoted(key.Value), first),
				"remove one of the two")
		case key.Value == "<<":
			merged = itemsOf(value)
		default:
			entries = append(entries, entry{key.Value, value})
		}
	}
	for _, mapping := range merged {
		more, err := d.entries(mapping, "what << merges", depth+1)
		if err != nil {
			return nil, err
		}
		for _, e := range more {
			if _, isSet := lines[e.name]; !isSet {
				entries, lines[e.name] = append(entries, e), e.node.Line
			}
		}
	}
	return entries, d.spend(node, 1+len(entries)+len(merged))
}

// itemsOf takes a list, or one item in place of a list.
func itemsOf(node *yaml.Node) []*yaml.Node {
	if list := cmp.Or(node.Alias, node); list.Kind == yaml.SequenceNode {
		return list.Content
	}
	return []*yaml.Node{node}
}

func (d *document) spend(node *yaml.Node, work int) error {
	if d.budget -= work; d.budget < 0 {
		return d.wrong(node.Line, "aliases expand too far", "use fewer of them")
	}
	return nil
}

// readKeys fills keys from a mapping, and notes where each value came from.
func readKeys[Keys keySet](d *document, node *yaml.Node, what, owner string, keys *Keys) error {
	entries, err := d.entries(node, what, 0)
	fields, unknown := fieldsOf(keys), 0
	for _, e := range entries {
		i := slices.IndexFunc(fields, func(f field) bool { return f.key == e.name && !f.variableOnly })
		if i < 0 {
			if unknown++; unknown <= 10 {
				d.fail(d.wrong(e.node.Line, "unknown setting "+text.Quoted(e.name)+owner,
					unknownKeyHint(e.name, fileKeys[Keys]())))
			}
			continue
		}
		f := fields[i]
		if f.where = fmt.Sprintf("%s%s (%s:%d)", f.key, owner, d.name, e.node.Line); !isNull(e.node) {
			f.node, f.base = e.node, d.base
			d.fail(d.readValue(f))
		}
	}
	return err
}

func (d *document) readValue(f field) (err error) {
	var items []string
	switch {
	case f.form == "section":
	case f.node.Kind == yaml.ScalarNode:
		f.text, err = strings.TrimSpace(f.node.Value), d.spend(f.node, len(f.node.Value)/16)
	case f.form == "list":
		items, err = d.scalars(f.node)
		f.text = "[" + strings.Join(items, ",") + "]"
	case f.form == "pairs":
		var entries []entry
		entries, err = d.entries(f.node, f.key, 0)
		f.pairs = map[string][]string{}
		for _, e := range entries {
			if err == nil {
				f.pairs[e.name], err = d.scalars(e.node)
			}
		}
	default:
		err = f.wrong("must be a single value", "write it on one line, in quotes if it starts with [ or {")
	}
	return err
}

func unknownKeyHint(key string, known []string) string {
	switch {
	case slices.Contains([]string{"subject_token", "static_token", "client_secret"}, key):
		return fmt.Sprintf("a secret is never a setting: did you mean %q?", key+"_file")
	case slices.Contains(Keys(), key):
		return "it belongs at the top level: check the indentation"
	case slices.Contains(TargetKeys(), key):
		return "it belongs under a target: check the indentation"
	}
	return text.Suggest(key, known, "the settings here are")
}

// scalars reads one value or a list of them.
func (d *document) scalars(node *yaml.Node) ([]string, error) {
	var values []string
	for _, item := range itemsOf(node) {
		item = cmp.Or(item.Alias, item)
		if err := d.spend(item, 1+len(item.Value)/16); err != nil {
			return nil, err
		}
		if item.Kind != yaml.ScalarNode || isNull(item) {
			return nil, d.wrong(item.Line, "expected a value or a list of values",
				"write it as `name: value` or `name: [a, b]`")
		}
		values = append(values, strings.TrimSpace(item.Value))
	}
	return values, nil
}
