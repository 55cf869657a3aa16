package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/check"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/connect"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/process"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

func newCheckCommand(g *connect.Flags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check [FILE...]",
		Short: "Find mistakes in a settings file or in rendered manifests, offline and with no secret",
		Long: `Find mistakes in a settings file or in rendered manifests, offline and with no secret.

A FILE of - is standard input. Without any, it checks the file that --config names.
It exits with 2 if it finds a problem. Warnings alone do not fail it.`,
		Example: `  tokenbroker check tokenbroker.yaml
  kustomize build . | tokenbroker check -
  tokenbroker check hub.yaml --caller cluster --claim namespace=iac --claim service_account=k8s-config`,
	}
	query := addClaimsFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		if len(names) == 0 {
			names = []string{cmp.Or(g.Config, os.Getenv(config.Prefix+"CONFIG"))}
		}
		var inputs []check.Input
		for _, name := range names {
			if name == "" {
				return usage(cmd, "check needs a file, or - for standard input")
			}
			input, err := readInput(name)
			if err != nil {
				return err
			}
			inputs = append(inputs, input)
		}
		subjects := check.Run(inputs, check.Options{Environ: os.Environ(), ParseArgs: parseInvocation})
		if err := result(checkText(subjects)); err != nil {
			return err
		}
		switch {
		case slices.ContainsFunc(subjects, (*check.Subject).Failed):
			return process.Exit{Status: fault.ExitCode(client.BadRequest)}
		case query.isAsked():
			return query.answer(subjects)
		}
		return nil
	}
	return cmd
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
	switch input.Content, err = io.ReadAll(io.LimitReader(file, check.MaxInputSize+1)); {
	case err != nil:
		return input, fault.Usage(err.Error(),
			"name a file; for a folder, run `kustomize build FOLDER | tokenbroker check -`")
	case len(input.Content) > check.MaxInputSize:
		return input, fault.Usage(fmt.Sprintf("%s is larger than the limit of %d MiB", input.Name,
			check.MaxInputSize>>20),
			"check it in parts")
	}
	return input, nil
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
			severity := paint(red, "error")
			if finding.Warning {
				severity = paint(yellow, "warning")
			}
			fmt.Fprintf(&out, "%s: %s\n    cure: %s\n", severity, finding.Message, finding.Hint)
		}
		if subject.Settings != nil && !subject.Failed() {
			targets := cmp.Or(strings.Join(subject.Settings.Names(), ", "), "those that the hub grants")
			fmt.Fprintf(&out, "%s: %s; targets: %.200s\n", paint(green, "ok"), text.Safe(subject.Name), targets)
		}
	}
	return cmp.Or(out.String(), paint(green, "ok")+": no pod here has settings for tokenbroker\n")
}
