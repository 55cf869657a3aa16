// Package yamltree reads YAML into a plain tree, in which aliases and merge keys are already resolved.
// It keeps the order and the lines that the library's own decoder would lose, and takes linear time and memory.
package yamltree

import (
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
)

// A Node is a scalar, a list or a mapping. The zero Node stands for what is absent.
// Aliases share their Children, so those must not be changed.
type Node struct {
	// Kind is zero for null.
	Kind yaml.Kind
	// Key is set for the children of a mapping, whose Line is that of the key.
	Key  string
	Line int
	// Repeats is the line on which the same mapping already has this Key, or zero.
	Repeats  int
	Text     string
	Children []Node

	// size is the work that it takes to read the node with all that is in it.
	size int
}

// Exists reports whether the node is neither absent nor null.
func (n Node) Exists() bool { return n.Kind != 0 }

// Get is the value of one key of a mapping.
func (n Node) Get(key string) Node {
	if i := slices.IndexFunc(n.Children, func(child Node) bool { return child.Key == key }); i >= 0 {
		return n.Children[i]
	}
	return Node{}
}

// At follows a path of keys, such as metadata.name.
func (n Node) At(path string) Node {
	for key := range strings.SplitSeq(path, ".") {
		n = n.Get(key)
	}
	return n
}

// TextAt is the scalar at a path.
func (n Node) TextAt(path string) string { return n.At(path).Text }

// ListAt has the children of what is at a path.
func (n Node) ListAt(path string) []Node { return n.At(path).Children }

// Items takes a list, or one item in place of a list.
func (n Node) Items() []Node {
	if n.Kind == yaml.SequenceNode {
		return n.Children
	}
	return []Node{n}
}

// String is the node as one line of YAML.
func (n Node) String() string {
	var parts []string
	for _, child := range n.Children {
		part := child.String()
		if n.Kind == yaml.MappingNode {
			part = strconv.Quote(child.Key) + ": " + part
		}
		parts = append(parts, part)
	}
	switch n.Kind {
	case yaml.MappingNode:
		return "{" + strings.Join(parts, ", ") + "}"
	case yaml.SequenceNode:
		return "[" + strings.Join(parts, ", ") + "]"
	case yaml.ScalarNode:
		return strconv.Quote(n.Text)
	}
	return "null"
}
