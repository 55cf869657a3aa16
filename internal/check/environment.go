package check

import (
	"cmp"
	"regexp"
	"slices"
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

// An environment is a container's variables, as far as the input tells.
type environment struct {
	values map[string]string
	places map[string]node
	// isPartial means that something outside the input may add to the settings.
	isPartial bool
}

func (c *checker) configMap(s *Subject, name string) node {
	return cmp.Or(c.configMaps[s.text("metadata.namespace")+"/"+name], absent)
}

func (c *checker) environment(s *Subject, container node) environment {
	e := environment{values: map[string]string{}, places: map[string]node{}}
	set := func(name string, value, place node) {
		if e.values[name], e.places[name] = value.Value, place; isUnknown(value.Value) ||
			!value.exists() && place.at("valueFrom").exists() {
			e.values[name] = standIn
		}
	}
	for _, source := range container.list("envFrom") {
		data := c.configMap(s, source.text("configMapRef.name"))
		e.isPartial = e.isPartial || !data.exists()
		for name, value := range data.entries {
			set(source.text("prefix")+name, value, source)
		}
	}
	for _, variable := range container.list("env") {
		set(variable.text("name"), variable.at("value"), variable)
	}
	return e
}

// checkSettings checks the variables, with the content of the settings file if there is one.
func (s *Subject) checkSettings(e environment, place node, file, content string) {
	sources := config.Sources{
		FileFlag: file, Content: []byte(placeholder.ReplaceAllString(content, standIn)), SecretsComeLater: e.isPartial,
	}
	for name, value := range e.values {
		sources.Environ = append(sources.Environ, name+"="+value)
	}
	var problems []error
	s.Settings, problems = config.CheckOffline(sources)
	for _, problem := range problems {
		failure := fault.From(problem)
		words := strings.FieldsFunc(failure.Message, func(r rune) bool { return strings.ContainsRune(` :,;"()`, r) })
		i := slices.IndexFunc(words, func(word string) bool { return e.values[word] != "" })
		isUnknownName := strings.HasPrefix(failure.Message, "unknown variable")
		switch {
		case isUnknown(failure.Message), i >= 0 && e.values[words[i]] == standIn && !isUnknownName:
		case i >= 0 && (!isUnknownName || !e.isPartial || e.values[targetsVariable] != ""):
			s.fail(e.places[words[i]], failure.Message, failure.Hint)
		case e.isPartial || isUnknown(content):
			s.warn(place, failure.Message+", unless a value from outside the input makes up for it", failure.Hint)
		default:
			s.fail(place, failure.Message, failure.Hint)
		}
	}
}
