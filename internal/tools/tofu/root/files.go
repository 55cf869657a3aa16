package root

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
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

// list returns the sorted paths of the files in a folder whose names end in a pattern, or in that and ".json".
func list(files fs.FS, folder, pattern string) (paths []string) {
	wanted := regexp.MustCompile(pattern + `(\.json)?$`)
	entries, _ := fs.ReadDir(files, folder)
	for _, entry := range entries {
		if wanted.MatchString(entry.Name()) {
			paths = append(paths, path.Join(folder, entry.Name()))
		}
	}
	return paths
}

// read returns nil for what is not an ordinary file, since a pipe can be read only once.
func (r *reader) read(files fs.FS, path string) []byte {
	info, err := fs.Stat(files, path)
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	if info.Size() > maxFileSize {
		r.err = fmt.Errorf("%s is larger than 2 MiB", path)
		return nil
	}
	content, _ := fs.ReadFile(files, path)
	if nestsTooDeeply(content) {
		r.err = fmt.Errorf("%s nests more than %d levels deep", path, maxNesting)
		return nil
	}
	return content
}

// nestsTooDeeply counts the brackets that are open, and the operators of one expression.
// The parser may call itself at each.
func nestsTooDeeply(content []byte) bool {
	// Most files have too few of these to be worth splitting into tokens.
	count := 0
	for _, character := range "([{!-?" {
		count += bytes.Count(content, []byte{byte(character)})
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

// parse returns as much of a file as makes sense. OpenTofu reports the rest, and then calls no service.
func parse(content []byte, path string) hcl.Body {
	if strings.HasSuffix(path, ".json") {
		file, _ := hcljson.Parse(content, path)
		return file.Body
	}
	file, _ := hclsyntax.ParseConfig(content, path, hcl.InitialPos)
	return file.Body
}
