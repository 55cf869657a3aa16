// Package check finds mistakes in a settings file or in rendered manifests: wrong
// settings, and what would hang a root or expose a secret. It leaves the rest to
// the API server. It reads nothing but what it is given.
package check

import (
	"fmt"
	"slices"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
)

// MaxInputSize leaves room for a whole cluster's manifests, with their CRDs.
const MaxInputSize = 32 << 20

// An Input is a settings file, or a stream of manifests.
type Input struct {
	// Name stands for it in findings.
	Name    string
	Content []byte
}

// Options are what a check needs from the command that runs it.
type Options struct {
	// Environ adds to a settings file, as it would under any command. It has no
	// effect on manifests, whose containers have variables of their own.
	Environ []string
	// ParseArgs reads a container's arguments. It returns the subcommand and the value of --config.
	ParseArgs func(args []string) (subcommand, settingsFile string, err error)
}

// A Finding is one mistake, with its cure. Its message starts with the place.
type Finding struct {
	*fault.Error
	// Warning marks what works today, or cannot be judged from the input.
	Warning bool
}

// A Subject is one file or one object, with what was found in it.
type Subject struct {
	// Name is the file's, or the object's kind and name.
	Name     string
	Findings []Finding
	// Settings is nil if it has none, or if they cannot be made out.
	Settings *config.Config

	// node is the object. Its Node is nil for a file as a whole.
	node
	input string
}

// Failed reports whether any finding is more than a warning.
func (s *Subject) Failed() bool {
	return slices.ContainsFunc(s.Findings, func(f Finding) bool { return !f.Warning })
}

// report adds a finding on the line of a node, or else on the object's first.
func (s *Subject) report(isWarning bool, place node, message, hint string) {
	if s.Node != nil {
		message = fmt.Sprintf("%s:%d: %s: %s", s.input, max(place.Line, s.Line), s.Name, message)
	}
	s.Findings = append(s.Findings, Finding{fault.From(fault.Usage(message, hint)), isWarning})
}

func (s *Subject) fail(place node, message, hint string) { s.report(false, place, message, hint) }
func (s *Subject) warn(place node, message, hint string) { s.report(true, place, message, hint) }

// A checker holds the inputs, so that an object in one can refer to an object in another.
type checker struct {
	Options
	subjects []*Subject
	// configMaps has the data of each, by namespace/name.
	configMaps map[string]node
}

// Run checks the inputs together. It returns the subjects that have settings or findings.
func Run(inputs []Input, options Options) []*Subject {
	c := checker{Options: options, configMaps: map[string]node{}}
	for _, input := range inputs {
		c.read(input)
	}
	for _, s := range c.subjects {
		if s.Node != nil {
			c.checkObject(s)
		}
	}
	c.checkTogether()
	return slices.DeleteFunc(c.subjects, func(s *Subject) bool { return s.Settings == nil && s.Findings == nil })
}
