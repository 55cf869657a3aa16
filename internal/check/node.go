package check

import (
	"cmp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// A node is a part of a manifest. What is absent, or has another shape than was asked
// for, reads as empty: it is for the API server to judge a manifest's shape.
type node struct{ *yaml.Node }

// absent is what a lookup returns when it finds nothing. It is never changed.
var absent = node{new(yaml.Node)}

// key is the value of one key of a mapping.
func (n node) key(name string) node {
	var merged []*yaml.Node
	for pair := range slices.Chunk(n.of(yaml.MappingNode), 2) {
		switch pair[0].Value {
		case name:
			return node{pair[1]}
		case "<<":
			merged = slices.Concat(pair[1:], node{pair[1]}.of(yaml.SequenceNode))
		}
	}
	for _, mapping := range merged {
		if found := (node{mapping}).key(name); found.exists() {
			return found
		}
	}
	return absent
}

// at follows a path of keys, such as metadata.name.
func (n node) at(path string) node {
	for name := range strings.SplitSeq(path, ".") {
		n = n.key(name)
	}
	return n
}

func (n node) text(path string) string { return n.at(path).Value }

func (n node) exists() bool { return n.Kind != 0 && n.ShortTag() != "!!null" }

func (n node) list(path string) (items []node) {
	for _, item := range n.at(path).of(yaml.SequenceNode) {
		items = append(items, node{item})
	}
	return items
}

// entries yields each key of a mapping with its value.
func (n node) entries(yield func(string, node) bool) {
	for pair := range slices.Chunk(n.of(yaml.MappingNode), 2) {
		if !yield(pair[0].Value, node{pair[1]}) {
			return
		}
	}
}

func (n node) of(kind yaml.Kind) []*yaml.Node {
	if n.Kind != kind {
		return nil
	}
	return n.Content
}

// mentions reports whether the word is anywhere in the node.
func (n node) mentions(word string) bool {
	return strings.Contains(n.Value, word) ||
		slices.ContainsFunc(n.Content, func(child *yaml.Node) bool { return node{child}.mentions(word) })
}

// resolveAliases puts each alias's target in its place, and returns the number of nodes
// that a reader would then meet, up to the limit. A cycle counts as the limit.
func resolveAliases(n *yaml.Node, sizes map[*yaml.Node]int, limit int) int {
	size := 1
	for i, child := range n.Content {
		if child.Alias != nil {
			n.Content[i] = child.Alias
			size += cmp.Or(sizes[child.Alias], limit)
		} else {
			size += resolveAliases(child, sizes, limit)
		}
		size = min(size, limit)
	}
	if n.Anchor != "" {
		sizes[n], n.Anchor = size, ""
	}
	return size
}
