package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
	"go.yaml.in/yaml/v4/plugin/loaderlimits"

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
	s.file, s.document = path, &document{name: setting.text, base: filepath.Dir(path), budget: 4 * maxValues, problems: &s.problems}
	return s.parseFile(s.document, content)
}

func (s *Settings) parseFile(d *document, content []byte) error {
	root, err := d.parse(content)
	if err != nil || root == nil {
		return err
	}
	if err := readKeys(d, root, "the file", "", &s.top, &s.top.Unknown); err != nil {
		return err
	}
	if s.hub, err = d.readHub(s.top.Hub); err != nil || s.top.Targets.node == nil {
		return err
	}
	var targets map[string]yaml.Node
	if err := load(d, s.top.Targets.node, "targets", &targets); err != nil {
		return err
	}
	if err := s.setTargets(s.top.Targets.where, inOrder(targets)); err != nil {
		return err
	}
	for _, name := range s.names {
		node, keys := targets[name], s.targets[name]
		if err := readKeys(d, &node, "target "+strconv.Quote(name), " of target "+name, keys, &keys.Unknown); err != nil {
			return err
		}
	}
	return nil
}

// inOrder lists a mapping's keys as they stand in the file.
func inOrder(nodes map[string]yaml.Node) []string {
	return slices.SortedFunc(maps.Keys(nodes), func(a, b string) int {
		return cmp.Or(nodes[a].Line-nodes[b].Line, nodes[a].Column-nodes[b].Column)
	})
}

func (d *document) parse(content []byte) (*yaml.Node, error) {
	count := func(mark string) int { return bytes.Count(content, []byte(mark)) }
	if count(",")+count("[")+count("{")+count(":")+max(count("\n"), count("\r")) > maxValues {
		return nil, d.wrong(1, fmt.Sprintf("it has more than the limit of %d lines and values", maxValues), "split it among several brokers")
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
			return nil, d.wrong(line, "this is not valid YAML", "indent with spaces, not tabs; close quotes and brackets; save the file as UTF-8")
		case len(node.Content) == 0 || isNull(node.Content[0]):
		case root != nil:
			return nil, d.wrong(node.Content[0].Line, "a second YAML document starts here", "remove the --- line above it")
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

// load has the library resolve a mapping's merges, aliases and duplicates, and explains a refusal.
func load[T any](d *document, node *yaml.Node, what string, into *T) error {
	if node = cmp.Or(node.Alias, node); node.Kind != yaml.MappingNode && !isNull(node) {
		return d.wrong(node.Line, what+" must be a mapping", "write it as indented `name: value` lines, with a space after each colon")
	}
	err := node.Load(into, yaml.WithPlugin(loaderlimits.New(loaderlimits.AliasFunc(func(int, int) error { return d.spend(node, 1) }))))
	if err == nil || d.budget < 0 {
		return d.spend(node, 0)
	}
	lines := map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		if first, seen := lines[pair[0].Value]; seen {
			return d.wrong(pair[0].Line, fmt.Sprintf("%s is already set on line %d", text.Quoted(pair[0].Value), first), "remove one of the two")
		}
		lines[pair[0].Value] = pair[0].Line
	}
	return d.wrong(node.Line, "a key here is not a name, or its merge keys go too deep or name no mapping", "use plain names, and fewer merge keys")
}

func (d *document) spend(node *yaml.Node, work int) error {
	if d.budget -= work; d.budget < 0 {
		return d.wrong(node.Line, "aliases expand too far", "use fewer of them")
	}
	return nil
}

// readKeys fills keys from a mapping, and notes where each value came from.
func readKeys[Keys keySet](d *document, node *yaml.Node, what, owner string, keys *Keys, unknown *map[string]yaml.Node) error {
	err := load(d, node, what, keys)
	if err != nil {
		return err
	}
	for _, name := range inOrder(*unknown)[:min(len(*unknown), 10)] {
		d.fail(d.wrong((*unknown)[name].Line, "unknown setting "+text.Quoted(name)+owner, unknownKeyHint(name, fileKeys[Keys]())))
	}
	for _, f := range fieldsOf(keys) {
		if f.node != nil {
			f.where, f.base = fmt.Sprintf("%s%s (%s:%d)", f.key, owner, d.name, f.node.Line), d.base
			d.fail(d.readValue(f))
		}
	}
	return d.spend(node, 0)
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
		var nodes map[string]yaml.Node
		f.pairs, err = map[string][]string{}, load(d, f.node, f.key, &nodes)
		for name, node := range nodes {
			if err == nil {
				f.pairs[name], err = d.scalars(&node)
			}
		}
	default:
		err = f.wrong("must be a single value", "write it on one line, in quotes if it starts with [ or {")
	}
	return err
}

func unknownKeyHint(key string, known []string) string {
	switch closest := text.Closest(key, known); {
	case slices.Contains([]string{"subject_token", "static_token", "client_secret"}, key):
		return fmt.Sprintf("a secret is never a setting: did you mean %q?", key+"_file")
	case slices.Contains(Keys(), key):
		return "it belongs at the top level: check the indentation"
	case slices.Contains(TargetKeys(), key):
		return "it belongs under a target: check the indentation"
	case closest != "":
		return fmt.Sprintf("did you mean %q?", closest)
	}
	return "the settings here are: " + strings.Join(known, ", ")
}

// scalars reads one value or a list of them.
func (d *document) scalars(node *yaml.Node) ([]string, error) {
	items := []*yaml.Node{node}
	if node = cmp.Or(node.Alias, node); node.Kind == yaml.SequenceNode {
		items = node.Content
	}
	var values []string
	for _, item := range items {
		item = cmp.Or(item.Alias, item)
		if err := d.spend(item, 1+len(item.Value)/16); err != nil {
			return nil, err
		}
		if item.Kind != yaml.ScalarNode || isNull(item) {
			return nil, d.wrong(item.Line, "expected a value or a list of values", "write it as `name: value` or `name: [a, b]`")
		}
		values = append(values, strings.TrimSpace(item.Value))
	}
	return values, nil
}
