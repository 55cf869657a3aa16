package root

import (
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	hcljson "github.com/hashicorp/hcl/v2/json"
)

// HCL's parser needs some hundred times a file's size in memory, and a stack frame for each level of nesting.
const (
	maxFileSize = 2 << 20
	maxNesting  = 10_000
)

// disk is the machine's files under any path, which os.DirFS would not allow.
type disk struct{}

func (disk) Open(name string) (fs.File, error)     { return os.Open(name) }
func (disk) Stat(name string) (fs.FileInfo, error) { return os.Stat(name) }

// read returns nil for what is not an ordinary file, since a pipe can be read only once.
func (r *reader) read(files fs.FS, path string) []byte {
	info, err := fs.Stat(files, path)
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	if info.Size() > maxFileSize {
		r.err = fmt.Errorf("%s is larger than %d MiB", path, maxFileSize>>20)
		return nil
	}
	content, _ := fs.ReadFile(files, path)
	if nestsTooDeeply(content) {
		r.err = fmt.Errorf("%s nests more than %d levels deep", path, maxNesting)
		return nil
	}
	return content
}

// parse returns as much of a file as makes sense. OpenTofu reports the rest, and then calls no service.
func parse(content []byte, path string) hcl.Body {
	if strings.HasSuffix(path, ".json") {
		file, _ := hcljson.Parse(content, path)
		return file.Body
	}
	file, _ := hclsyntax.ParseConfig(content, path, hcl.InitialPos)
	return file.Body
}

// nestsTooDeeply counts the brackets that are open, and the operators of one expression.
// The parser may call itself at each.
func nestsTooDeeply(content []byte) bool {
	// Most files have too few of these to be worth splitting into tokens.
	count := 0
	for _, character := range content {
		if strings.IndexByte("([{!-?", character) >= 0 {
			count++
		}
	}
	if count <= maxNesting {
		return false
	}
	tokens, _ := hclsyntax.LexConfig(content, "", hcl.InitialPos)
	depth, operators := 0, 0
	for _, token := range tokens {
		// The type of a token of one character is that character.
		switch token.Type {
		case '(', '[', '{', hclsyntax.TokenOQuote:
			depth++
		case ')', ']', '}', hclsyntax.TokenCQuote:
			depth--
		case '!', '-', '?':
			operators++
		case ',', '=':
			operators = 0
		}
		if depth+operators > maxNesting {
			return true
		}
	}
	return false
}
