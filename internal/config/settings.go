package config

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v4"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// Sources are the places that settings come from, strongest first.
type Sources struct {
	// DirFlag and FileFlag are --dir and --config.
	DirFlag, FileFlag string
	// Inherit reads the variables of this process. Otherwise Environ has them.
	Inherit bool
	Environ []string
	// Content, if set, stands for the file that FileFlag or the variable names.
	Content []byte
	// IssuerCA, in PEM, stands for issuer_ca_file.
	IssuerCA string
	// SecretsComeLater tells CheckOffline that variables which it cannot see may bring the secrets.
	SecretsComeLater bool
}

// Settings are read but not yet checked: enough for a command that only talks
// to a running broker.
type Settings struct {
	problems
	sources Sources
	file    string
	// document is nil without a file.
	document *document
	// secretsGiven means that a variable for a secret is there, even if it is empty.
	secretsGiven bool
	top          topKeys
	names        []string
	targets      map[string]*targetKeys
	hub          *hubSettings
	// takesAll means that the names are those that a hub grants.
	takesAll bool
}

// A value is one setting as it was written.
type value struct {
	// where names the setting and its place: "url of target a (x.yaml:4)", or a variable.
	where string
	// base is the folder that a relative path starts from.
	base  string
	text  string
	pairs map[string][]string
	node  *yaml.Node
}

// Decode takes a variable from envconfig. It never fails, because envconfig would print the value.
func (v *value) Decode(content string) error {
	if content = tidy(content); content != "" {
		*v = value{text: content}
	}
	return nil
}

// problems collects what is wrong, so that one mistake does not hide the next.
type problems []error

func (p *problems) fail(err error) {
	const most = 100
	if err != nil && len(*p) < most && !slices.ContainsFunc(*p, func(known error) bool { return known.Error() == err.Error() }) {
		*p = append(*p, err)
	}
}

// Read gathers the settings. It fails on unknown names and bad syntax, and then
// still returns all that it could make out.
func Read(sources Sources) (*Settings, error) {
	if sources.Inherit {
		sources.Environ = os.Environ()
	}
	s := &Settings{sources: sources, targets: map[string]*targetKeys{}}
	variables := ownVariables(sources.Environ)
	file := value{where: "--config", text: sources.FileFlag}
	if file.text == "" {
		file = value{where: configVariable, text: tidy(variables[configVariable])}
	}
	if file.text != "" {
		s.fail(s.readFile(file))
	}
	s.readVariables(variables)
	if sources.DirFlag != "" {
		s.top.Dir = value{where: "--dir", text: sources.DirFlag}
	}
	return s, cmp.Or(s.problems...)
}

// None reports whether nothing says which account to use, or where a broker is.
func (s *Settings) None() bool { return s.OnlyLocateBroker() && s.file == "" && s.top.Dir.text == "" }

// UserFile is the settings file in the user's configuration folder, or "" if there is none.
func UserFile() string {
	folder := os.Getenv("XDG_CONFIG_HOME")
	if !filepath.IsAbs(folder) {
		folder = filepath.Join(os.Getenv("HOME"), ".config")
	}
	// A relative path would lead into a checkout, which could send the token to an issuer of its choosing.
	path := filepath.Join(folder, "tokenbroker", "tokenbroker.yaml")
	if _, err := os.Lstat(path); err != nil || !filepath.IsAbs(path) {
		return ""
	}
	return path
}

// OnlyLocateBroker reports whether the caller is content with any broker in Dir.
// A caller who names an account, or a settings file without dir, wants its own.
func (s *Settings) OnlyLocateBroker() bool {
	return len(s.names) == 0 && s.top.SubjectToken.text == "" && s.top.SubjectTokenFile.text == "" && s.top.SubjectTokenFrom.text == "" &&
		s.top.IssuerURL.text == "" && (s.file == "" || s.top.Dir.base != "")
}

// Dir is the broker's folder, as an absolute path.
func (s *Settings) Dir() (string, error) {
	if dir := s.top.Dir; dir.text != "" {
		return dir.path()
	}
	return client.DefaultDir()
}

func (s *Settings) setTargets(where string, names []string) error {
	if len(names) > MaxTargets {
		return fault.Usage(fmt.Sprintf("%s names %d targets, more than the limit of %d", where, len(names), MaxTargets),
			"split them among several brokers")
	}
	seen := map[string]string{}
	for _, name := range names {
		if !isSafeName(name) {
			return fault.Usage(fmt.Sprintf("%s: the target name %s is not safe as a file name", where, text.Quoted(name)),
				"use up to 64 letters, digits, '-', '_' and '.', starting with a letter or digit; set audience if the client has another name")
		}
		if twin, ok := seen[variablePart(name)]; ok {
			return fault.Usage(fmt.Sprintf("%s: targets %q and %q would share their variables", where, twin, name), "rename or remove one")
		}
		seen[variablePart(name)] = name
		if s.targets[name] == nil {
			s.targets[name] = new(targetKeys)
		}
	}
	s.names = names
	return nil
}

func isSafeName(name string) bool {
	const alphanumeric = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	return strings.IndexAny(name, alphanumeric) == 0 && len(name) <= 64 &&
		strings.Trim(name, alphanumeric+"-_.") == "" && !text.LooksLikeToken(name)
}

func (v value) wrong(problem, cure string) error { return fault.Usage(v.where+" "+problem, cure) }

func (v value) path() (string, error) {
	path := v.text
	if path == "" {
		return "", nil
	}
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", v.wrong("starts with ~, but HOME is not set", "write the whole path")
		}
		path = filepath.Join(home, rest)
	}
	if strings.ContainsFunc(path, unicode.IsControl) {
		return "", v.wrong("holds a line break or another control character", "give the path of a file, not its content")
	}
	// A file may be named by a commit hash, which looks like a token.
	if text.LooksLikeToken(path) && !strings.HasPrefix(path, "/") && !strings.Contains(path, "./") {
		return "", v.wrong("holds what looks like a token, not a path", "put the token in a file, and give that file's path")
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(v.base, path)
	}
	return filepath.Abs(path)
}

// list takes commas, spaces or both, and the brackets and quotes of a pasted YAML list.
func (v value) list() []string {
	return strings.FieldsFunc(v.text, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`,[]"'`, r) })
}
