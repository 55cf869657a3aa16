package check

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
)

// standIn takes the place of a value that is filled in later. It is a valid host,
// name and path, and what is wrong with it as anything else is not reported.
const standIn = "unknown.invalid"

// placeholder is a $(VARIABLE) of Kubernetes or a ${VARIABLE} of Flux.
var placeholder = regexp.MustCompile(`\$\([^)\n]*\)|\$\{[^}\n]*\}`)

func isUnknown(text string) bool {
	return strings.Contains(text, standIn) || placeholder.MatchString(text)
}

// valueOf is the value of a container's variable, as far as the input tells.
func valueOf(variable node) string {
	if value := variable.TextAt("value"); !isUnknown(value) && !variable.At("valueFrom").Exists() {
		return value
	}
	return standIn
}

// checkSettings checks the variables of a container, with the content of its settings file if it has one.
// isPartial means that something outside the input may add to them, so that a problem is only a warning.
func (s *Subject) checkSettings(container node, file, content string, isPartial bool) {
	sources := config.Sources{
		FileFlag: file, Content: []byte(placeholder.ReplaceAllString(content, standIn)), SecretsComeLater: isPartial,
	}
	variables := container.ListAt("env")
	for _, variable := range variables {
		sources.Environ = append(sources.Environ, variable.TextAt("name")+"="+valueOf(variable))
	}
	var problems []error
	s.Settings, problems = config.CheckOffline(sources)
	for _, problem := range problems {
		// A problem with a variable starts with its name, or says that the name is unknown.
		failure := fault.From(problem)
		rest, isUnknownName := strings.CutPrefix(failure.Message, "unknown variable ")
		name, _, _ := strings.Cut(rest, " ")
		place := named(variables, name)
		if isUnknownName || !isUnknown(failure.Message+valueOf(place)) {
			place.Line = cmp.Or(place.Line, container.At("name").Line)
			s.report(isPartial || isUnknown(content), place, failure.Message, failure.Hint)
		}
	}
}
