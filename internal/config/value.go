package config

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/yamltree"
)

// A value is one setting as it was written. Unless it is from the file, its Node has only Text.
type value struct {
	yamltree.Node
	// name stands for it in messages: "url of target a", a variable or a flag.
	name string
}

// Decode takes a variable from envconfig. It never fails, because envconfig would print the value.
func (v *value) Decode(content string) error {
	if content = tidy(content); content != "" {
		v.Node = yamltree.Node{Text: content}
	}
	return nil
}

func (v value) isSet() bool { return v.Text != "" || v.Children != nil }

// or fills in a value that is not set.
func (v value) or(text string) value {
	v.Text = cmp.Or(v.Text, text)
	return v
}

// list takes commas, spaces or both, and the brackets and quotes of a pasted YAML list, typographic ones too.
func (v value) list() []string {
	return strings.FieldsFunc(v.Text, func(r rune) bool {
		return unicode.IsSpace(r) || strings.ContainsRune(`,[]"'“”‘’`, r)
	})
}

// wrong notes a problem, which is worded to follow the setting's name and place.
func (c *checker) wrong(v value, problem, cure string) {
	if v.Line > 0 {
		v.name += fmt.Sprintf(" (%s:%d)", c.fileName, v.Line)
	}
	c.fail(fault.Usage(v.name+" "+problem, cure))
}

// wrongAt notes a problem of the file that belongs to no setting.
func (c *checker) wrongAt(line int, problem, cure string) {
	c.fail(yamltree.Mistake(c.fileName, line, problem, cure))
}

// require wants each of the values to be set.
func (c *checker) require(cure string, values ...value) {
	for _, v := range values {
		if !v.isSet() {
			c.wrong(v, "is not set", cure)
		}
	}
}

// forbid wants none of the values to be set.
func (c *checker) forbid(problem, cure string, values ...value) {
	for _, v := range values {
		if v.isSet() {
			c.wrong(v, problem, cure)
		}
	}
}

// word is for names that go into requests and messages.
func (c *checker) word(v value) string {
	if !text.IsToken(v.Text) || len(v.Text) > 1024 {
		c.forbid("must be one word of printable ASCII", "remove spaces and typographic quotes", v)
	}
	return v.Text
}

const nameCure = "use up to 64 letters, digits, '-', '_' and '.', starting with a letter or digit"

var plainName = regexp.MustCompile(`^[[:alnum:]][\w.-]{0,63}$`)

func isSafeName(name string) bool { return plainName.MatchString(name) && !text.LooksLikeToken(name) }

// name is for what goes into a URL's path.
func (c *checker) name(v value) string {
	if !isSafeName(v.Text) {
		c.forbid("is not a plain name", nameCure, v)
	}
	return v.Text
}

func (c *checker) oneOf(v value, choices ...string) string {
	choice := strings.ToLower(v.Text)
	if choice == "" || slices.Contains(choices, choice) {
		return choice
	}
	c.wrong(v, "cannot be "+text.Quoted(v.Text), text.Suggest(choice, choices, "use one of"))
	return ""
}

func (c *checker) boolean(v value) bool {
	choice := c.oneOf(v, "true", "false", "yes", "no", "on", "off", "1", "0")
	return slices.Contains([]string{"true", "yes", "on", "1"}, choice)
}

// logLevel returns nil if none is set.
func (c *checker) logLevel(v value) slog.Leveler {
	levels := map[string]slog.Leveler{
		"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "warning": slog.LevelWarn,
		"error": slog.LevelError,
	}
	return levels[c.oneOf(v, "debug", "info", "warn", "warning", "error")]
}

// tokenType takes a URI, or the last part of one from RFC 8693, section 3.
func (c *checker) tokenType(v value) string {
	if v.Text == "" || strings.Contains(v.Text, ":") {
		return c.word(v)
	}
	return "urn:ietf:params:oauth:token-type:" +
		c.oneOf(v, "access_token", "id_token", "jwt", "refresh_token", "saml1", "saml2")
}

// group returns -1 if none is set.
func (c *checker) group(v value) int {
	if v.Text == "" || c.offline {
		return -1
	}
	if group, err := user.LookupGroup(v.Text); err == nil {
		v.Text = group.Gid
	}
	gid, err := strconv.ParseUint(v.Text, 10, 31)
	if err != nil {
		c.wrong(v, "names no group", "use a number, or the name of a group")
	}
	return int(gid)
}

// path is absolute, or else empty. A relative one in the file starts from the file's folder.
func (c *checker) path(v value) string {
	path, home := v.Text, os.Getenv("HOME")
	rest, isInHome := strings.CutPrefix(path, "~/")
	// A file may be named by a commit hash, which looks like a token.
	isToken := text.LooksLikeToken(path) && !filepath.IsAbs(path) && !isInHome && !strings.Contains(path, "./")
	switch {
	case path == "":
		return ""
	case isToken || strings.ContainsFunc(path, unicode.IsControl):
		c.wrong(v, "holds a line break or what looks like a token, not a path",
			"put the token in a file, and give that file's path, not its content")
		return ""
	case isInHome && home == "":
		c.wrong(v, "starts with ~, but HOME is not set", "write the whole path")
		return ""
	case isInHome:
		path = filepath.Join(home, rest)
	case v.Exists() && !filepath.IsAbs(path):
		path = filepath.Join(filepath.Dir(c.file), path)
	}
	path, err := filepath.Abs(path)
	c.fail(err)
	return path
}

// secret prefers the variable that holds a secret to the file.
func (c *checker) secret(key string, file, variable value) target.Secret {
	if variable.isSet() && (!c.withoutSecrets || c.offline) {
		return target.Secret{Setting: variable.name, Value: exchange.NewSecret(variable.Text)}
	}
	return target.Secret{Setting: key, File: c.path(file)}
}
