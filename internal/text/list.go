package text

import (
	"cmp"
	"fmt"
	"regexp"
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

var endsInUUID = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// Groups words a list of groups, leaving out the UUID that Kanidm sends with each name.
func Groups(groups []string) string {
	named := slices.DeleteFunc(slices.Clone(groups), endsInUUID.MatchString)
	return cmp.Or(Brief(named), Brief(groups), "none")
}

// Unique returns the words in order, each once.
func Unique(words []string) []string { return slices.Compact(slices.Sorted(slices.Values(words))) }
