// Package check finds mistakes in a settings file or in rendered manifests: wrong
// settings, and what would hang a root or expose a secret. It leaves the rest to
// the API server. It reads no file but those that it is given.
package check

import (
	"fmt"
	"slices"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/yamltree"
)

// MaxInputSize leaves room for a whole cluster's manifests, with their CRDs.
const MaxInputSize = 32 << 20

// A node is a part of a manifest. What is absent reads as empty: it is for the API server to judge a manifest's shape.
type node = yamltree.Node

// An Input is a settings file, or a stream of manifests.
type Input struct {
	// Name stands for it in findings.
	Name    string
	Content []byte
}

// An ArgsParser reads a container's arguments as the program would. It returns the subcommand and its --config.
type ArgsParser func(args []string) (subcommand, settingsFile string, err error)

// A Finding is one mistake, with its cure. Its message starts with the place.
type Finding struct {
	fault.Error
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

	// node is the object. It does not exist for a file as a whole.
	node
	input string
}

// Failed reports whether any finding is more than a warning.
func (s *Subject) Failed() bool {
	return slices.ContainsFunc(s.Findings, func(f Finding) bool { return !f.Warning })
}

// report adds a finding on the line of a node, or else on the object's first.
func (s *Subject) report(isWarning bool, place node, message, hint string) {
	if s.Exists() {
		message = fmt.Sprintf("%s:%d: %s: %s", s.input, max(place.Line, s.Line), s.Name, message)
	}
	finding := Finding{*fault.Usage(message, hint).Without(), isWarning}
	if !slices.Contains(s.Findings, finding) {
		s.Findings = append(s.Findings, finding)
	}
}

func (s *Subject) fail(place node, message, hint string) { s.report(false, place, message, hint) }
func (s *Subject) warn(place node, message, hint string) { s.report(true, place, message, hint) }

// A checker holds the inputs, so that an object in one can refer to an object in another.
type checker struct {
	parseArgs ArgsParser
	subjects  []*Subject
	// configMaps has the data of each, by namespace/name.
	configMaps map[string]node
}

// Run checks the inputs together. It returns the subjects that have settings or findings.
// This process's variables add to a settings file, and not to a container, which has its own.
func Run(inputs []Input, parseArgs ArgsParser) []*Subject {
	c := checker{parseArgs: parseArgs, configMaps: map[string]node{}}
	for _, input := range inputs {
		c.read(input)
	}
	for _, s := range c.subjects {
		c.checkObject(s)
	}
	c.checkTogether()
	return slices.DeleteFunc(c.subjects, func(s *Subject) bool { return s.Settings == nil && s.Findings == nil })
}
