package root

import "strings"

// withoutResourceBodies empties each resource whose end is plain to see, and keeps the numbers of the lines.
// Only a resource's type and provider matter, and the parser would spend most of its time on the rest.
func withoutResourceBodies(content []byte) []byte {
	const start = "\nresource "
	parts := strings.Split(string(content), start)
	for i, part := range parts {
		head, rest, _ := strings.Cut(part, "\n")
		body, tail, hasEnd := strings.Cut(rest, "\n}")
		if i > 0 && hasEnd && strings.HasSuffix(strings.TrimSpace(head), `" {`) && isPlain(body) {
			parts[i] = head + strings.Repeat("\n", strings.Count(body, "\n")+2) + "}" + tail
		}
	}
	return []byte(strings.Join(parts, start))
}

// isPlain reports whether text has paired braces, and no provider, heredoc or long comment.
func isPlain(text string) bool {
	depth := 0
	for _, character := range text {
		switch character {
		case '{':
			depth++
		case '}':
			depth--
		}
		if depth < 0 {
			return false
		}
	}
	for _, mark := range []string{"provider", "<<", "/*", "*/"} {
		if strings.Contains(text, mark) {
			return false
		}
	}
	return depth == 0
}
