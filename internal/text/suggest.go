package text

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agext/levenshtein"
)

// Closest returns the candidate that word is most likely a mistyping of, or "".
func Closest(word string, candidates []string) string {
	const longestWord = 200
	if len(word) > longestWord {
		return ""
	}
	word = strings.ToLower(word)
	best, bestDistance := "", min(len(word)/3, 3)+1
	for _, candidate := range slices.Sorted(slices.Values(candidates)) {
		if d := levenshtein.Distance(word, strings.ToLower(candidate), nil); d < bestDistance {
			best, bestDistance = candidate, d
		}
	}
	return best
}

// Suggest is the hint for an unknown word: the closest candidate, or else all of them after the introduction.
func Suggest(word string, candidates []string, introduction string) string {
	if closest := Closest(word, candidates); closest != "" {
		return fmt.Sprintf("did you mean %q?", closest)
	}
	return fmt.Sprintf("%s: %.500s", introduction, strings.Join(candidates, ", "))
}
