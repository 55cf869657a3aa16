package tools

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// An Environment is a set of variables.
type Environment map[string]string

// Parse reads the form of os.Environ.
func Parse(environ []string) Environment {
	e := Environment{}
	for _, entry := range environ {
		if name, value, ok := strings.Cut(entry, "="); ok {
			e[name] = value
		}
	}
	return e
}

// List is the form of os.Environ, sorted.
func (e Environment) List() []string {
	var list []string
	for _, name := range slices.Sorted(maps.Keys(e)) {
		list = append(list, name+"="+e[name])
	}
	return list
}

// Exports is a script for a POSIX shell to eval.
func (e Environment) Exports() string {
	var script strings.Builder
	for _, name := range slices.Sorted(maps.Keys(e)) {
		fmt.Fprintf(&script, "export %s=%s\n", name, shellQuote(e[name]))
	}
	return script.String()
}

func shellQuote(s string) string { return `'` + strings.ReplaceAll(s, `'`, `'\''`) + `'` }
