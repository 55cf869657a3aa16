package config

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/tokenbroker/tokenbroker/internal/text"
)

// singlePairs takes a YAML mapping with one value for each name, or the `a=x,b=y` that fits a variable.
func (c *checker) singlePairs(v value) map[string]string {
	const cure = "write `{name: value}`, with quotes around a value that starts with {; in a variable, write name=value,name=value"
	pairs := maps.Clone(v.pairs)
	for pair := range strings.FieldsFuncSeq(v.text, func(r rune) bool { return r == ',' || r == '\n' }) {
		if pairs == nil {
			pairs = map[string][]string{}
		}
		name, content, _ := strings.Cut(pair, "=")
		pairs[strings.TrimSpace(name)] = append(pairs[strings.TrimSpace(name)], tidy(content))
	}
	if len(pairs) == 0 {
		return nil
	}
	single := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(pairs)) {
		if values := pairs[name]; !text.IsToken(name) || len(values) != 1 || values[0] == "" || strings.ContainsFunc(values[0], unicode.IsControl) {
			c.fail(v.wrong("needs one value, on one line, for "+text.Quoted(name), cure))
		} else {
			single[name] = values[0]
		}
	}
	return single
}

// variables puts a target's own on top of those that a hub has for it.
func (c *checker) variables(v value, fromHub map[string]string) map[string]string {
	variables := map[string]string{}
	maps.Copy(variables, fromHub)
	maps.Copy(variables, c.singlePairs(v))
	placeholders := strings.NewReplacer("{token}", "", "{token_file}", "", "{url}", "", "{ca_file}", "")
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		// Braces around anything but a word may be meant as they stand, as in JSON.
		unknown := regexp.MustCompile(`\{\w+\}`).FindString(placeholders.Replace(variables[name]))
		switch {
		case !regexp.MustCompile(`^[A-Za-z_]\w*$`).MatchString(name):
			c.fail(v.wrong("has "+text.Quoted(name)+", which cannot be the name of a variable", "use letters, digits and _"))
		case strings.HasPrefix(name, Prefix):
			c.fail(v.wrong("has "+text.Quoted(name)+", which would be a setting of tokenbroker itself", "choose another name"))
		case strings.ContainsFunc(variables[name], unicode.IsControl):
			c.fail(v.wrong("needs one value, on one line, for "+text.Quoted(name), "remove the line break"))
		case unknown != "":
			c.fail(v.wrong("has the unknown placeholder "+text.Quoted(unknown), "use {token}, {token_file}, {url} or {ca_file}"))
		}
	}
	return variables
}
