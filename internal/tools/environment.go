package tools

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/text"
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

// ChildEnvironment has the targets' variables and the way to the broker, but no
// settings and none of the long-lived secrets. It also removes a secret under any
// other name, since a CI job tends to hold it twice, and tells warn which.
func ChildEnvironment(ctx context.Context, r Request, secrets []string, warn func(string)) (Environment, error) {
	forms := text.Forms(secrets...)
	for _, name := range slices.Sorted(maps.Keys(r.Inherited)) {
		if strings.HasPrefix(name, config.Prefix) {
			delete(r.Inherited, name)
		} else if text.HoldsAny(r.Inherited[name], forms) {
			delete(r.Inherited, name)
			warn("the command does not get " + text.Quoted(name) + ", which holds a long-lived secret")
		}
	}
	r.Inherited[config.Prefix+"DIR"] = string(r.Dir)
	variables, err := Build(ctx, r)
	maps.Copy(r.Inherited, variables)
	return r.Inherited, err
}
