package yamltree_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/yamltree"
)

func TestAliasesAndMergesAreResolved(t *testing.T) {
	for content, want := range map[string]string{
		"a: &a [1, ~]\nb: *a":                      `{"a": ["1", null], "b": ["1", null]}`,
		"{<<: [{a: 1, b: 1}, {b: 2, c: 2}], a: 0}": `{"a": "0", "b": "1", "c": "2"}`,
		"---\n---\n<<: {<<: {a: \"x\\n'\\\"é\"}}":  `{"a": "x\n'\"é"}`,
	} {
		for _, input := range []string{content, want} { // What String writes reads back as the same.
			documents, err := yamltree.Parse("in", []byte(input))
			if err != nil || len(documents) != 1 || documents[0].String() != want {
				t.Errorf("%q: got %v, %v", input, documents, err)
			}
		}
	}
}

func TestWhatMultipliesIsRefused(t *testing.T) {
	doubling, keys := "a0: &a0 x\n", ""
	for i := range 200 {
		doubling += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
		keys += fmt.Sprintf("k%d: x, ", i)
	}
	nested := strings.Repeat("{<<: ", 900) + "{" + keys + "}" + strings.Repeat("}", 900)
	for _, content := range []string{doubling, nested, "&a [*a]"} {
		if _, err := yamltree.Parse("in", []byte(content)); !strings.Contains(fmt.Sprint(err), "expand too far") {
			t.Errorf("%.30q: got %v", content, err)
		}
	}
}
