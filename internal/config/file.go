package config

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/yamltree"
)

// maxValues is several times what MaxTargets need. A value takes hundreds of bytes to parse.
const maxValues = 100_000

// wholeFile names the mapping that holds the top-level keys.
const wholeFile = "the file"

// readFile returns nothing if the setting names no file, or one that cannot be parsed.
func (c *checker) readFile(setting value) yamltree.Node {
	c.file, c.fileName = c.path(setting), setting.Text
	content := c.sources.Content
	if content == nil && c.file != "" {
		var err error
		if content, err = files.ReadLimited(c.file, MaxFileSize); err != nil {
			c.wrong(setting, "cannot be read: "+err.Error(), "give the path of a YAML settings file")
		}
	}
	return c.parse(content)
}

func (c *checker) parse(content []byte) yamltree.Node {
	count := func(mark string) int { return bytes.Count(content, []byte(mark)) }
	if count(",")+count("[")+count("{")+count(":")+max(count("\n"), count("\r")) > maxValues {
		c.wrongAt(1, fmt.Sprintf("it has more than the limit of %d lines and values", maxValues),
			"split it among several brokers")
		return yamltree.Node{}
	}
	documents, err := yamltree.Parse(c.fileName, content)
	c.fail(err)
	if len(documents) == 1 {
		return documents[0]
	}
	if len(documents) > 1 {
		c.wrongAt(documents[1].Line, "a second YAML document starts here", "remove the --- line above it")
	}
	return yamltree.Node{}
}

// entries lists a mapping in order. One that is absent or wrong has none.
func (c *checker) entries(mapping value) []yamltree.Node {
	if mapping.isSet() && mapping.Kind != yaml.MappingNode {
		c.wrong(mapping, "must be a mapping", "write it as indented `name: value` lines, with a space after each colon")
		return nil
	}
	for _, entry := range mapping.Children {
		if entry.Key == "<<" {
			c.wrongAt(entry.Line, "what << merges must be a mapping", "write it like `<<: *name`")
			return nil
		}
		if entry.Repeats != 0 {
			c.wrongAt(entry.Line, fmt.Sprint(text.Quoted(entry.Key), " is already set on line ", entry.Repeats),
				"remove one of the two")
			return nil
		}
	}
	return mapping.Children
}

// read takes the keys from a mapping. It names all of them, so that a message can also say which one is not set.
func read[Keys keySet](c *checker, mapping value) *Keys {
	owner := " of " + mapping.name
	if mapping.name == wholeFile {
		owner = ""
	}
	keys := new(Keys)
	fields := fieldsOf(keys)
	for key, f := range fields {
		f.name = key + owner
		if f.form == "secret" {
			delete(fields, key) // A secret is never in the file.
		}
	}
	for _, entry := range c.entries(mapping) {
		if f, isKnown := fields[entry.Key]; isKnown {
			c.readField(f, entry)
		} else if len(c.problems) < maxProblems {
			meant := entry.Key
			if fields[meant+"_file"].value != nil {
				meant += "_file" // Someone has written the content in place of its file.
			}
			c.wrongAt(entry.Line, "unknown setting "+text.Quoted(entry.Key)+owner,
				text.Suggest(meant, slices.Sorted(maps.Keys(fields)), "check the indentation; the settings here are"))
		}
	}
	return keys
}

func (c *checker) readField(f field, node yamltree.Node) {
	f.Node = node
	switch {
	case !node.Exists() || node.Kind == yaml.ScalarNode:
		f.Text = strings.TrimSpace(node.Text)
	case f.form == "list":
		f.Text = "[" + strings.Join(c.scalars(node), ",") + "]"
	case f.form == "":
		c.wrong(*f.value, "must be a single value", "write it on one line, in quotes if it starts with [ or {")
	}
}

// scalars reads one value or a list of them.
func (c *checker) scalars(node yamltree.Node) (values []string) {
	for _, item := range node.Items() {
		if item.Kind != yaml.ScalarNode {
			c.wrongAt(item.Line, "expected a value or a list of values",
				"write it as `name: value` or `name: [a, b]`, with quotes around a value that starts with {")
		}
		values = append(values, strings.TrimSpace(item.Text))
	}
	return values
}

// mapping reads names that each have one value or a list of them.
func (c *checker) mapping(v value) map[string][]string {
	mapping := map[string][]string{}
	for _, entry := range c.entries(v) {
		mapping[entry.Key] = c.scalars(entry)
	}
	return mapping
}
