package root

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

const plainResource = "resource \"a_b\" \"c\" {\n  d = \"${var.e}\"\n  f {\n    g = {}\n  }\n}\n"

func TestPlainResourcesAreEmptied(t *testing.T) {
	for _, newline := range []string{"\n", "\r\n"} {
		content := strings.ReplaceAll("\n"+plainResource+plainResource, "\n", newline)
		if got := string(withoutResourceBodies([]byte(content))); strings.Contains(got, "=") {
			t.Errorf("a body is left in %q", got)
		}
	}
}

// HCL's parser is the judge: in any order of these, it must find the same with and without the bodies.
func TestEmptyingHidesNothing(t *testing.T) {
	pieces := []string{
		plainResource,
		"provider \"a\" {\n  host = \"h\"\n}\n",
		"resource \"a_b\" \"one_line\" {}\n",
		"resource \"a_b\" \"aliased\" {\n  provider = a.other\n}\n",
		"resource \"a_b\" \"indented_end\" {\n  d = 1\n  }\n  locals {\n  host = \"h\"\n}\n",
		"resource \"a_b\" \"unindented\" {\nf {\ng = 1\n}\n}\n",
		"resource \"a_b\" \"heredoc\" {\n  d = <<-END\n}\n  END\n}\n",
		"resource \"a_b\" \"comment\" {\n  /*\n}\n  */\n}\n",
		"resource \"a_b\" \"brace_in_text\" {\n  d = \"{\"\n}\n",
		"/*\n" + plainResource + "*/\n",
		"/*\nresource \"a_b\" \"old\" {\n*/\nlocals {\n  host = \"h\"\n  /* } */\n}\n",
	}
	for _, first := range pieces {
		for _, second := range pieces {
			for _, third := range pieces {
				content := []byte(first + second + third)
				if got, want := outline(t, withoutResourceBodies(content)), outline(t, content); !slices.Equal(got, want) {
					t.Fatalf("got  %q\nwant %q\nin:\n%s", got, want, content)
				}
			}
		}
	}
}

// outline lists each block with its line, and the places of the arguments that Read could use.
func outline(t *testing.T, content []byte) (lines []string) {
	t.Helper()
	file, problems := hclsyntax.ParseConfig(content, "main.tf", hcl.InitialPos)
	if problems.HasErrors() {
		t.Fatalf("%v in:\n%s", problems, content)
	}
	for _, b := range file.Body.(*hclsyntax.Body).Blocks {
		lines = append(lines, fmt.Sprint(b.Type, b.Labels, b.DefRange()))
		for _, name := range []string{"provider", "host"} {
			if argument := b.Body.Attributes[name]; argument != nil {
				lines = append(lines, fmt.Sprint(name, argument.Range()))
			}
		}
	}
	return lines
}
