package config

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/tokenbroker/tokenbroker/internal/text"
)

// pairs takes a YAML mapping, or the `a=x,b=y` that fits a variable.
func (c *checker) pairs(v value) map[string][]string {
	pairs := map[string][]string{}
	if v.Text == "" {
		pairs = c.mapping(v)
	}
	for pair := range strings.FieldsFuncSeq(v.Text, func(r rune) bool { return r == ',' || r == '\n' }) {
		name, content, _ := strings.Cut(pair, "=")
		name = strings.TrimSpace(name)
		pairs[name] = append(pairs[name], tidy(content))
	}
	for name, values := range pairs {
		if name == "" || values == nil || slices.Contains(values, "") {
			c.wrong(v, "has an entry without a name or a value: "+text.Quoted(name),
				"in a variable write name=value,name=value, and in the file `{name: value}` without quotes around it")
		}
	}
	return pairs
}

// singlePairs wants one value for each name.
func (c *checker) singlePairs(v value) map[string]string {
	single := map[string]string{}
	for name, values := range c.pairs(v) {
		if len(values) > 1 {
			c.wrong(v, "has several values for "+text.Quoted(name), "keep one")
		}
		single[name] = strings.Join(values, "")
	}
	return single
}

var (
	variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	// Braces around anything but a word may be meant as they stand, as in JSON.
	placeholder = regexp.MustCompile(`\{\w+\}`)
)

// variables puts a target's own on top of those that a hub has for it.
func (c *checker) variables(v value, fromHub map[string]string) map[string]string {
	variables := map[string]string{}
	maps.Copy(variables, fromHub)
	maps.Copy(variables, c.singlePairs(v))
	known := strings.NewReplacer("{token}", "", "{token_file}", "", "{url}", "", "{ca_file}", "")
	for name, template := range variables {
		if !variableName.MatchString(name) || strings.HasPrefix(name, Prefix) {
			c.wrong(v, "has "+text.Quoted(name)+", which cannot be the name of a variable",
				"use letters, digits and _, and leave TOKENBROKER_ to the settings of tokenbroker itself")
		}
		if strings.ContainsFunc(template, unicode.IsControl) || placeholder.MatchString(known.Replace(template)) {
			c.wrong(v, "has a line break or an unknown placeholder in "+text.Quoted(name),
				"write it on one line, with {token}, {token_file}, {url} or {ca_file}")
		}
	}
	return variables
}
