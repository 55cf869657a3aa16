package variables

import (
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

// Sorted yields the variables in the order of their names.
func (e Environment) Sorted(yield func(name, value string) bool) {
	for _, name := range slices.Sorted(maps.Keys(e)) {
		if !yield(name, e[name]) {
			return
		}
	}
}

// List is the form of os.Environ, sorted.
func (e Environment) List() (list []string) {
	for name, value := range e.Sorted {
		list = append(list, name+"="+value)
	}
	return list
}

// With is a copy of e, which must not be nil, that has more variables.
func (e Environment) With(more Environment) Environment {
	both := maps.Clone(e)
	maps.Copy(both, more)
	return both
}
