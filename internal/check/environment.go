package check

import (
	"maps"
	"slices"
	"strings"
)

// An environment is a container's variables, as far as the input tells.
type environment struct {
	values map[string]value
	// incomplete means that a Secret, or a ConfigMap outside the input, adds more.
	incomplete bool
}

type value struct {
	text string
	line int
	// unknown means that the text is filled in later, by Kubernetes or by Flux.
	unknown bool
}

func (p *pod) environment(c container) environment {
	e := environment{values: map[string]value{}}
	for _, source := range c.EnvFrom {
		configMap, found := p.configMap(source.ConfigMapRef.Name)
		e.incomplete = e.incomplete || !found
		for name, content := range configMap.Data {
			e.values[source.Prefix+name] = known(content.text, c.Name.line)
		}
	}
	for _, v := range c.Env {
		e.values[v.Name.text] = known(v.Value.text, v.Name.line)
		if v.ValueFrom == nil {
			continue
		}
		configMap, _ := p.configMap(v.ValueFrom.ConfigMapKeyRef.Name)
		if content, found := configMap.Data[v.ValueFrom.ConfigMapKeyRef.Key]; found {
			e.values[v.Name.text] = known(content.text, v.Name.line)
		} else {
			e.values[v.Name.text] = value{line: v.Name.line, unknown: true}
		}
	}
	return e
}

// known takes text as it is, unless it holds a $(VARIABLE) of Kubernetes or a ${VARIABLE} of Flux.
func known(text string, line int) value {
	return value{text: text, line: line, unknown: strings.Contains(text, "$(") || strings.Contains(text, "${")}
}

func (e environment) has(name string) bool {
	return e.values[name].text != "" || e.values[name].unknown
}

// standIn takes the place of an unknown value. It is a valid URL, name and path,
// and what is wrong with it as anything else is not reported.
const standIn = "unknown.invalid"

func (e environment) list() []string {
	var list []string
	for _, name := range slices.Sorted(maps.Keys(e.values)) {
		text := e.values[name].text
		if e.values[name].unknown {
			text = standIn
		}
		list = append(list, name+"="+text)
	}
	return list
}

// namedIn finds the first variable that a message names.
func (e environment) namedIn(message string) (name string, found bool) {
	for word := range strings.FieldsSeq(message) {
		if name = strings.Trim(word, `:,;"()`); e.has(name) {
			return name, true
		}
	}
	return "", false
}
