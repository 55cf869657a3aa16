package config

import (
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/kelseyhightower/envconfig"

	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// Prefix starts every variable that is a setting.
const Prefix = "TOKENBROKER_"

// targetPrefix follows it in the variables of a target.
const targetPrefix = "TARGET_"

// IsSecretVariable reports whether a variable holds a secret, whatever the settings that go with it.
var IsSecretVariable = regexp.MustCompile(`^TOKENBROKER_(.*_)?(SUBJECT_TOKEN|STATIC_TOKEN|CLIENT_SECRET)$`).MatchString

// ownVariables has the variables by their names without Prefix.
// It leaves out empty ones, which templates and CI systems make of unset values.
func (s *Settings) ownVariables() map[string]string {
	variables := map[string]string{}
	for _, entry := range s.sources.Environ {
		whole, content, _ := strings.Cut(entry, "=")
		if name, isOwn := strings.CutPrefix(whole, Prefix); isOwn && !isServiceLink(whole) && tidy(content) != "" {
			variables[name] = content
		}
		s.secretsGiven = s.secretsGiven || IsSecretVariable(whole)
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
		!strings.HasPrefix(name, Prefix+targetPrefix) && strings.Contains(name, "_PORT_")
}

// An environment is a set of variables that envconfig can see.
type environment struct {
	variables map[string]string
	// prefix goes before their names there.
	prefix string
	// uses counts the settings that each name would set.
	uses map[string]int
}

func (c *checker) readVariables(variables map[string]string) {
	e := environment{variables, Prefix, map[string]int{"CONFIG": 1}}
	// envconfig reads only the real environment, so other variables, such as those of
	// a manifest, are put there for a moment under names that nothing else uses.
	if !c.sources.Inherit {
		e.prefix = rand.Text() + "_"
		for name, content := range variables {
			_ = os.Setenv(e.prefix+name, content)
			defer os.Unsetenv(e.prefix + name)
		}
	}
	fill(e, "", c.top)
	delete(e.uses, "HUB") // That section has no variables.
	if variables["TARGETS"] != "" {
		c.setTargets(c.top.Targets, c.top.Targets.list())
	}
	for name, keys := range c.targets {
		fill(e, targetPrefix+text.VariablePart(name)+"_", keys)
	}
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		variable := value{name: Prefix + name}
		switch {
		case e.uses[name] == 0:
			c.fail(fault.Usage(fmt.Sprintf("unknown variable %.200s", variable.name), e.suggest(name)))
		case e.uses[name] > 1:
			c.wrong(variable, "could be a setting of either of two targets", "rename one, or write this in the file")
		case IsSecretVariable(variable.name) && variables[name+"_FILE"] != "":
			c.wrong(variable, "and the variable for its file are both set", "unset one")
		}
	}
}

// fill has envconfig set the keys whose variables start with prefix, and names those after their variables.
func fill[Keys keySet](e environment, prefix string, keys *Keys) {
	_ = envconfig.Process(strings.TrimSuffix(e.prefix+prefix, "_"), keys) // Only Decode could fail.
	for key, f := range fieldsOf(keys) {
		name := prefix + text.VariablePart(key)
		e.uses[name]++
		if e.variables[name] != "" {
			f.name = Prefix + name
		}
	}
}

// suggest is the cure for an unknown variable.
func (e environment) suggest(name string) string {
	hint := "unset it; docs/settings.md lists the settings."
	if closest := text.Closest(name, slices.Sorted(maps.Keys(e.uses))); closest != "" {
		hint = "did you mean " + Prefix + closest + "?"
	}
	if strings.HasPrefix(name, targetPrefix) {
		hint += " A target must also be listed in TOKENBROKER_TARGETS or the settings file"
	}
	return hint
}
