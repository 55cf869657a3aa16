package config

import (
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

// A document walks the YAML tree by hand, so that each error has a line number
// and none quotes content, which may be a misplaced secret.
type document struct {
	name, base string
	// budget bounds the work that aliases can multiply.
	budget int
}

type entry struct {
	key  string
	line int
	node *yaml.Node
}

func (s *Settings) readFile(setting value) error {
	path, err := setting.path()
	if err != nil {
		return err
	}
	content, err := files.ReadLimited(path, MaxFileSize)
	if err != nil {
		return setting.wrong("cannot be read: "+err.Error(), "give the path of a YAML settings file")
	}
	s.file = path
	return s.parseFile(&document{name: setting.text, base: filepath.Dir(path), budget: MaxFileSize}, content)
}

func (s *Settings) parseFile(d *document, content []byte) error {
	root, err := d.parse(content)
	if err != nil || root == nil {
		return err
	}
	entries, err := d.entries(root, "the file")
	if err != nil {
		return err
	}
	for _, e := range entries {
		if e.key == "targets" {
			err = s.readTargets(d, e)
		} else {
			err = d.set(s.top, e, "", append([]string{"targets"}, Keys...))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Settings) readTargets(d *document, targets entry) error {
	entries, err := d.entries(targets.node, "targets")
	if err != nil {
		return err
	}
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = e.key
	}
	if err := s.setTargets(fmt.Sprintf("targets (%s:%d)", d.name, targets.line), names); err != nil {
		return err
	}
	for _, target := range entries {
		keys, err := d.entries(target.node, "target "+strconv.Quote(target.key))
		if err != nil {
			return err
		}
		for _, e := range keys {
			if err := d.set(s.targets[target.key], e, " of target "+target.key, TargetKeys); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *document) parse(content []byte) (*yaml.Node, error) {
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
		}
	}
}

func (d *document) wrong(line int, problem, cure string) error {
	return fault.Usage(fmt.Sprintf("%s:%d: %s", d.name, line, problem), cure)
}

func (d *document) resolve(node *yaml.Node) (*yaml.Node, error) {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if d.budget -= 1 + len(node.Value)/16; d.budget < 0 {
		return nil, d.wrong(node.Line, "aliases expand too far", "use fewer of them")
	}
	return node, nil
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }

// entries lists a mapping, followed by what its merge key (<<) adds.
func (d *document) entries(node *yaml.Node, what string) ([]entry, error) {
	var entries []entry
	lines := map[string]int{}
	const maxMerges = 16
	for pending, merges := []*yaml.Node{node}, 0; len(pending) > 0; pending, merges = pending[1:], merges+1 {
		mapping, err := d.resolve(pending[0])
		switch {
		case err != nil:
			return nil, err
		case merges > maxMerges:
			return nil, d.wrong(mapping.Line, "merge keys go too deep", "use fewer of them")
		case mapping.Kind != yaml.MappingNode && !isNull(mapping):
			return nil, d.wrong(mapping.Line, what+" must be a mapping", "write it as indented `name: value` lines, with a space after each colon")
		}
		for pair := range slices.Chunk(mapping.Content, 2) {
			content, err := d.resolve(pair[1])
			key, line := pair[0].Value, pair[0].Line
			switch first, seen := lines[key]; {
			case err != nil:
				return nil, err
			case key == "<<" && content.Kind == yaml.SequenceNode:
				pending = append(pending, content.Content...)
			case key == "<<":
				pending = append(pending, content)
			case seen && merges == 0:
				return nil, d.wrong(line, fmt.Sprintf("%s is already set on line %d", text.Quoted(key), first), "remove one of the two")
			case !seen:
				lines[key] = line
				entries = append(entries, entry{key, line, content})
			}
		}
	}
	return entries, nil
}

func (d *document) set(into section, e entry, owner string, known []string) error {
	if !slices.Contains(known, e.key) {
		return d.wrong(e.line, "unknown setting "+text.Quoted(e.key)+owner, unknownKeyHint(e.key, known))
	}
	if isNull(e.node) {
		return nil
	}
	v := value{where: fmt.Sprintf("%s%s (%s:%d)", e.key, owner, d.name, e.line), base: d.base}
	var err error
	switch {
	case e.node.Kind == yaml.ScalarNode:
		v.text = strings.TrimSpace(e.node.Value)
	case e.key == "require_claims":
		v.claims, err = d.claims(e.node)
	case e.key == "scopes":
		var scopes []string
		scopes, err = d.scalars(e.node)
		v.text = "[" + strings.Join(scopes, ",") + "]"
	default:
		err = v.wrong("must be a single value", "write it on one line, in quotes if it starts with [ or {")
	}
	into[e.key] = v
	return err
}

func unknownKeyHint(key string, known []string) string {
	switch closest := text.Closest(key, known); {
	case slices.Contains([]string{"subject_token", "static_token", "client_secret"}, key):
		return fmt.Sprintf("a secret is never a setting: did you mean %q?", key+"_file")
	case slices.Contains(Keys, key):
		return "it belongs at the top level: check the indentation"
	case slices.Contains(TargetKeys, key):
		return "it belongs under a target: check the indentation"
	case closest != "":
		return fmt.Sprintf("did you mean %q?", closest)
	}
	return "the settings here are: " + strings.Join(known, ", ")
}

func (d *document) claims(node *yaml.Node) (map[string][]string, error) {
	entries, err := d.entries(node, "require_claims")
	if err != nil {
		return nil, err
	}
	claims := map[string][]string{}
	for _, e := range entries {
		if claims[e.key], err = d.scalars(e.node); err != nil {
			return nil, err
		}
	}
	return claims, nil
}

// scalars reads one value or a list of them.
func (d *document) scalars(node *yaml.Node) ([]string, error) {
	items := []*yaml.Node{node}
	if node.Kind == yaml.SequenceNode {
		items = node.Content
	}
	var values []string
	for _, item := range items {
		item, err := d.resolve(item)
		if err != nil {
			return nil, err
		}
		if item.Kind != yaml.ScalarNode || isNull(item) {
			return nil, d.wrong(item.Line, "expected a value or a list of values", "write it as `name: value` or `name: [a, b]`")
		}
		values = append(values, strings.TrimSpace(item.Value))
	}
	return values, nil
}
