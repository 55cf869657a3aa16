package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// Prefix starts every variable that is a setting.
const Prefix = "TOKENBROKER_"

const (
	configVariable  = Prefix + "CONFIG"
	targetsVariable = Prefix + "TARGETS"
	targetPrefix    = Prefix + "TARGET_"
	// SubjectTokenVariable holds the API token where there is no file for it.
	SubjectTokenVariable = Prefix + "SUBJECT_TOKEN"
)

// ExtraVariables are those that match no key.
var ExtraVariables = []string{configVariable, targetsVariable, SubjectTokenVariable}

// ownVariables leaves out empty ones, which templates and CI systems make of unset values.
func ownVariables(environ []string) map[string]value {
	variables := map[string]value{}
	for _, entry := range environ {
		name, content, _ := strings.Cut(entry, "=")
		if strings.HasPrefix(name, Prefix) && !isServiceLink(name) {
			if content = unquote(strings.TrimSpace(content)); content != "" {
				variables[name] = value{where: name, text: content}
			}
		}
	}
	return variables
}

// unquote drops the quotes that an env file passes on as part of the value.
func unquote(s string) string {
	if len(s) >= 2 && s[0] == s[len(s)-1] && (s[0] == '"' || s[0] == '\'') {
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

type slot struct {
	section section
	key     string
}

func (s *Settings) readVariables(variables map[string]value) error {
	if token, ok := variables[SubjectTokenVariable]; ok {
		if file, both := variables[Prefix+"SUBJECT_TOKEN_FILE"]; both {
			return token.wrong("and "+file.where+" are both set", "unset one")
		}
		s.subjectToken = exchange.NewSecret(token.text)
	}
	if list, ok := variables[targetsVariable]; ok {
		if err := s.setTargets(list.where, list.list()); err != nil {
			return err
		}
	}
	slots := map[string]slot{}
	for _, key := range Keys {
		slots[Prefix+variablePart(key)] = slot{s.top, key}
	}
	for name, target := range s.targets {
		for _, key := range TargetKeys {
			slots[targetPrefix+variablePart(name)+"_"+variablePart(key)] = slot{target, key}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		if place, ok := slots[name]; ok {
			place.section[place.key] = variables[name]
		} else if !slices.Contains(ExtraVariables, name) {
			return s.unknownVariable(name, append(slices.Collect(maps.Keys(slots)), ExtraVariables...))
		}
	}
	return nil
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
