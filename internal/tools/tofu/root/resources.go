package root

import (
	"regexp"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

const resourceStart = "\nresource"

// neededLine sets the provider, opens a heredoc, or opens the next block after a closing brace that is indented.
var neededLine = regexp.MustCompile(
	`\n\s*\b(provider|\w+ *= *<<|(terraform|locals|variable|module|resource|data|ephemeral|check)\b[^=\n]*\{)`)

// parseOutline is parse, but leaves out the bodies of resources where it can. Only a resource's
// type and provider matter, and the parser would spend most of its time on the rest.
func parseOutline(content []byte, path string) hcl.Body {
	parts := strings.Split(string(content), resourceStart)
	for i, part := range parts[1:] {
		lines, tail, hasEnd := strings.Cut(part, "\n}")
		if hasEnd && !neededLine.MatchString(lines) {
			// A comment of the same height takes the body's place, so that other lines keep their numbers.
			head, _, _ := strings.Cut(lines, "\n")
			parts[i+1] = head + "\n/*" + strings.Repeat("\n", strings.Count(lines, "\n")) + "*/}" + tail
		}
	}
	outline := strings.Join(parts, resourceStart)
	file, problems := hclsyntax.ParseConfig([]byte(outline), path, hcl.InitialPos)
	unconfirmed := len(parts) - 1
	for _, b := range file.Body.(*hclsyntax.Body).Blocks {
		if strings.HasSuffix(outline[:b.TypeRange.End.Byte], resourceStart) {
			unconfirmed--
		}
	}
	// What looked like the start or the end of a resource was not one, as in a heredoc, or the file is JSON.
	if unconfirmed > 0 || problems.HasErrors() {
		return parse(content, path)
	}
	return file.Body
}
