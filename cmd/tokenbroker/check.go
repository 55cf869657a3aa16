package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/check"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/process"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

func (in *invocation) check(context.Context) error {
	if len(in.args) == 0 {
		in.args = []string{cmp.Or(in.Config, os.Getenv("TOKENBROKER_CONFIG"))}
	}
	var inputs []check.Input
	for _, name := range in.args {
		if name == "" {
			return usage(in.cmd, "check needs a file, or - for standard input")
		}
		input, err := readInput(name)
		if err != nil {
			return err
		}
		inputs = append(inputs, input)
	}
	subjects := check.Run(inputs, parseInvocation)
	if err := result(checkText(subjects)); err != nil {
		return err
	}
	switch {
	case slices.ContainsFunc(subjects, (*check.Subject).Failed):
		return process.Exit{Status: fault.ExitCode(fault.BadRequest)}
	case in.caller != "" || in.claimsFile != "" || in.claims != nil:
		return in.explainGrants(subjects)
	}
	return nil
}

// readInput waits for a pipe, unlike the reader of settings, so that <(kustomize build) works.
func readInput(name string) (input check.Input, err error) {
	file := os.Stdin
	input.Name = "stdin"
	if name != "-" {
		input.Name = name
		if file, err = os.Open(name); err != nil {
			return input, fault.Usage(err.Error(), "name a settings file or rendered manifests")
		}
		defer file.Close()
	}
	input.Content, err = io.ReadAll(io.LimitReader(file, check.MaxInputSize+1))
	if len(input.Content) > check.MaxInputSize {
		err = fmt.Errorf("%s is larger than the limit of %d MiB", input.Name, check.MaxInputSize>>20)
	}
	if err != nil {
		err = fault.Usage(err.Error(),
			"name a file, or a part of a large one; for a folder, run `kustomize build FOLDER | tokenbroker check -`")
	}
	return input, err
}

// parseInvocation reads a container's arguments as this binary would, and runs nothing.
func parseInvocation(args []string) (subcommand, settingsFile string, err error) {
	cmd, rest, err := newRootCommand().Find(args)
	if err != nil {
		return "", "", err
	}
	cmd.InitDefaultHelpFlag()
	if err := cmd.ParseFlags(rest); err != nil {
		return "", "", usage(cmd, err.Error())
	}
	return cmd.Name(), cmd.Flag("config").Value.String(), cmd.ValidateArgs(cmd.Flags().Args())
}

func checkText(subjects []*check.Subject) string {
	var out strings.Builder
	for _, subject := range subjects {
		for _, finding := range subject.Findings {
			severity := "error"
			if finding.Warning {
				severity = "warning"
			}
			fmt.Fprintf(&out, "%s: %s\n    cure: %s\n", severity, finding.Message, finding.Hint)
		}
		if subject.Settings != nil && !subject.Failed() {
			targets := cmp.Or(strings.Join(subject.Settings.Names(), ", "), "those that the hub grants")
			fmt.Fprintf(&out, "ok: %s; targets: %.200s\n", text.Safe(subject.Name), targets)
		}
	}
	return cmp.Or(out.String(), "ok: no pod here has settings for tokenbroker\n")
}
