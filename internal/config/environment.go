package config

import (
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/kelseyhightower/envconfig"

	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// Prefix starts every variable that is a setting.
const Prefix = "TOKENBROKER_"

const (
	configVariable  = Prefix + "CONFIG"
	targetsVariable = Prefix + "TARGETS"
	targetPrefix    = Prefix + "TARGET_"
)

// ExtraVariables are those that match no key with a single value.
var ExtraVariables = []string{configVariable, targetsVariable, target.SubjectTokenVariable, Prefix + "CLIENT_SECRET"}

// ownVariables leaves out empty ones, which templates and CI systems make of unset values.
func ownVariables(environ []string) map[string]string {
	variables := map[string]string{}
	for _, entry := range environ {
		if name, content, _ := strings.Cut(entry, "="); strings.HasPrefix(name, Prefix) && !isServiceLink(name) && tidy(content) != "" {
			variables[name] = content
		}
	}
	return variables
}

// tidy drops spaces, and the quotes that an env file passes on as part of the value.
func tidy(s string) string {
	if s = strings.TrimSpace(s); len(s) >= 2 && s[0] == s[len(s)-1] && (s[0] == '"' || s[0] == '\'') {
		return strings.TrimSpace(s[1 : len(s)-1])
	}
	return s
}

// isServiceLink matches what Kubernetes injects for a Service whose name starts with tokenbroker.
func isServiceLink(name string) bool {
	return strings.HasSuffix(name, "_PORT") || strings.HasSuffix(name, "_SERVICE_HOST") ||
		!strings.HasPrefix(name, targetPrefix) && strings.Contains(name, "_PORT_")
}

func variablePart(name string) string {
	return strings.ToUpper(strings.ReplaceAll(strings.ReplaceAll(name, "-", "_"), ".", "_"))
}

// An environment is a set of variables that envconfig can see.
type environment struct {
	variables map[string]string
	// lent goes before their names when they are not this process's own.
	lent string
	// known lists the names of all settings, and secrets those among them that hold a secret.
	known, secrets []string
}

func (s *Settings) readVariables(variables map[string]string) {
	if len(variables) == 0 {
		return
	}
	e := &environment{variables: variables, known: []string{configVariable}}
	// envconfig reads only the real environment, so other variables, such as those of
	// a manifest, are put there for a moment under names that nothing else uses.
	if !s.sources.Inherit {
		e.lent = rand.Text() + "_"
		for name, content := range variables {
			_ = os.Setenv(e.lent+name, content)
			defer os.Unsetenv(e.lent + name)
		}
	}
	fill(e, Prefix, &s.top)
	if list := s.top.Targets; list.text != "" {
		s.fail(s.setTargets(list.where, list.list()))
	}
	for name, keys := range s.targets {
		fill(e, targetPrefix+variablePart(name)+"_", keys)
	}
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		switch i := slices.Index(e.known, name); {
		case i < 0:
			s.fail(s.unknownVariable(name, slices.Clone(e.known)))
		case slices.Contains(e.known[i+1:], name):
			s.fail(fault.Usage(name+" could be a setting of either of two targets", "rename one, or write this setting in the file"))
		case slices.Contains(e.secrets, name) && variables[name+"_FILE"] != "":
			s.fail(fault.Usage(name+" and "+name+"_FILE are both set", "unset one"))
		}
	}
	s.secretsGiven = slices.ContainsFunc(e.secrets, func(name string) bool {
		return slices.ContainsFunc(s.sources.Environ, func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
	})
}

// fill has envconfig set the keys whose variables start with prefix, and notes where each came from.
func fill[Keys topKeys | targetKeys](e *environment, prefix string, keys *Keys) {
	_ = envconfig.Process(e.lent+strings.TrimSuffix(prefix, "_"), keys) // Only Decode could fail.
	for _, f := range fieldsOf(keys) {
		name := prefix + variablePart(f.key)
		if f.variableOnly {
			e.secrets = append(e.secrets, name)
		}
		if !f.fileOnly {
			e.known = append(e.known, name)
		}
		if e.variables[name] != "" {
			f.where = name
		}
	}
}

func (s *Settings) unknownVariable(name string, known []string) error {
	hint := "unset it; docs/settings.md lists the settings"
	for i := range known {
		known[i] = strings.TrimPrefix(known[i], Prefix)
	}
	closest := text.Closest(strings.TrimPrefix(name, Prefix), known)
	switch rest, forTarget := strings.CutPrefix(name, targetPrefix); {
	case closest != "" && forTarget:
		hint = fmt.Sprintf("did you mean %s%s? A target must also be listed in %s or the settings file", Prefix, closest, targetsVariable)
	case closest != "":
		hint = fmt.Sprintf("did you mean %s%s?", Prefix, closest)
	case forTarget && !slices.ContainsFunc(s.names, func(n string) bool { return strings.HasPrefix(rest, variablePart(n)+"_") }):
		hint = "list its target in " + targetsVariable
	}
	return fault.Usage(fmt.Sprintf("unknown variable %.200s", name), hint)
}

// IsSecretVariable reports whether a variable holds a secret, whatever the settings that go with it.
func IsSecretVariable(name string) bool {
	return strings.HasPrefix(name, Prefix) && slices.ContainsFunc([]string{"_SUBJECT_TOKEN", "_STATIC_TOKEN", "_CLIENT_SECRET"},
		func(suffix string) bool { return strings.HasSuffix(name, suffix) })
}
