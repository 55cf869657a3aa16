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
		blocks := parseOutline([]byte(content), "main.tf").(*hclsyntax.Body).Blocks
		if len(blocks) != 2 || len(blocks[0].Body.Attributes)+len(blocks[1].Body.Attributes) > 0 {
			t.Errorf("a block is lost or a body is left in %q", content)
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
		"resource \"a_b\" \"closing_brace_in_text\" {\nd = {\ne = \"}\"\n}\n}\n",
		"locals {\n  header = <<END\nresource \"a_b\" \"text\" {\n  d = 1\nEND\n}\n",
		"locals {\n  host = <<END\nh\nEND\n}\n",
		"resource \"a_b\" \"brace_in_comment\" {\n  # {\n  }\nlocals {\n  host = \"h\"\n}\n",
		"/*\n" + plainResource + "*/\n",
		"/*\nresource \"a_b\" \"old\" {\n*/\nlocals {\n  host = \"h\"\n  /* } */\n}\n",
	}
	for _, first := range pieces {
		for _, second := range pieces {
			for _, third := range pieces {
				content := []byte(first + second + third)
				whole, problems := hclsyntax.ParseConfig(content, "main.tf", hcl.InitialPos)
				if problems.HasErrors() {
					t.Fatalf("%v in:\n%s", problems, content)
				}
				if got, want := places(parseOutline(content, "main.tf")), places(whole.Body); !slices.Equal(got, want) {
					t.Fatalf("got  %q\nwant %q\nin:\n%s", got, want, content)
				}
			}
		}
	}
}

// places lists each block with its line, and the places of the arguments that Read could use.
func places(body hcl.Body) (lines []string) {
	for _, b := range body.(*hclsyntax.Body).Blocks {
		lines = append(lines, fmt.Sprint(b.Type, b.Labels, b.DefRange()))
		for _, name := range []string{"provider", "host"} {
			if argument := b.Body.Attributes[name]; argument != nil {
				lines = append(lines, fmt.Sprint(name, argument.Range()))
			}
		}
	}
	return lines
}
