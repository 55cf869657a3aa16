package text

import (
	"fmt"
	"slices"
	"strings"
)

// Brief keeps a line readable when there are hundreds of groups.
func Brief(names []string) string {
	const shown = 8
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}

// Groups words a list of groups, leaving out the UUID that Kanidm sends with each name.
func Groups(groups []string) string {
	named := slices.DeleteFunc(slices.Clone(groups), func(group string) bool {
		const uuidLength = 36
		tail := group[max(0, len(group)-uuidLength):]
		return len(tail) == uuidLength && strings.Count(tail, "-") == 4 && strings.Trim(tail, "0123456789abcdef-") == ""
	})
	switch {
	case len(named) > 0:
		return Brief(named)
	case len(groups) > 0:
		return Brief(groups)
	}
	return "none"
}
