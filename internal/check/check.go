// Package check finds mistakes in a settings file or in rendered manifests. It
// reads nothing but what it is given: no secret, no other file, no network.
package check

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/text"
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
	// ParseArgs reads the arguments of a container that runs tokenbroker.
	ParseArgs func(args []string) (Invocation, error)
}

// An Invocation is the part of a command line that decides what the broker does.
type Invocation struct {
	// Subcommand is its name, such as "serve". Config and Dir are the flags.
	Subcommand, Config, Dir string
}

// A Finding is one mistake, with its cure.
type Finding struct {
	// Place is the file, line and object. It is empty if Message says where.
	Place         string
	Message, Hint string
	// Warning marks what works today, or cannot be judged from the input.
	Warning bool

	line int
}

// A Subject is one set of settings that was checked.
type Subject struct {
	// Name is the file, or the object whose pod has these settings.
	Name     string
	Settings *config.Config
}

// A Report is all that was found.
type Report struct {
	Findings []Finding
	// Passed lists the subjects that have no finding but warnings.
	Passed []Subject
}

// Problems counts the findings that are not warnings.
func (r Report) Problems() int { return countProblems(r.Findings) }

func countProblems(findings []Finding) (count int) {
	for _, finding := range findings {
		if !finding.Warning {
			count++
		}
	}
	return count
}

// Run checks the inputs together, so that a pod in one finds a ConfigMap in another.
func Run(inputs []Input, options Options) Report {
	var report Report
	var objects []object
	for _, input := range inputs {
		found, isSettings, findings := parse(input)
		report.Findings = append(report.Findings, findings...)
		objects = append(objects, found...)
		if isSettings {
			report.settingsFile(input, options.Environ)
		}
	}
	configMaps := indexConfigMaps(objects)
	for _, o := range objects {
		if p := newPod(o, configMaps, options); p != nil {
			p.check()
			report.add(p)
		}
	}
	return report
}

func (r *Report) add(p *pod) {
	slices.SortStableFunc(p.findings, func(a, b Finding) int { return cmp.Compare(a.line, b.line) })
	r.Findings = append(r.Findings, p.findings...)
	if countProblems(p.findings) == 0 {
		r.Passed = append(r.Passed, p.subjects...)
	}
}

func (r *Report) settingsFile(input Input, environ []string) {
	settings, problems := config.CheckOffline(config.Sources{FileFlag: input.Name, Content: input.Content, Environ: environ, SecretsComeLater: true})
	for _, problem := range problems {
		failure := fault.From(problem)
		r.Findings = append(r.Findings, Finding{Message: failure.Message, Hint: failure.Hint})
	}
	if len(problems) == 0 {
		r.Passed = append(r.Passed, Subject{input.Name, settings})
	}
}

// at makes a finding safe to print, since it may quote the input.
func at(input string, line int, object, message, hint string) Finding {
	place := fmt.Sprintf("%s:%d", input, line)
	if object != "" {
		place += ": " + object
	}
	return Finding{Place: text.Safe(place), Message: text.Safe(message), Hint: text.Safe(hint), line: line}
}
