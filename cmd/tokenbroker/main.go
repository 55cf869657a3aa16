// Command tokenbroker trades one long-lived token for short-lived ones, and
// hands those to kubectl, OpenTofu, Argo CD and git.
package main

import (
	"io"
	"log"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/tokenbroker/tokenbroker/internal/connect"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/process"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

func main() {
	// net/http quotes a server's stray bytes to the standard logger, and they may echo a secret.
	log.SetOutput(io.Discard)
	if err := process.Harden(); err != nil {
		warn("cannot protect this process from inspection: " + err.Error())
	}
	if name := filepath.Base(os.Args[0]); slices.Contains(files.WrapperNames, name) {
		os.Exit(report(wrap(name, os.Args[1:])))
	}
	os.Exit(report(newRootCommand().Execute()))
}

// completeTargets offers the targets' names to a shell.
func completeTargets(g *connect.Flags) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, _ string) (names []string, _ cobra.ShellCompDirective) {
		if c, err := g.Connect(cmd.Context(), ""); err == nil {
			targets, _ := c.Targets(cmd.Context())
			names = target.IDs(targets)
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

func newRootCommand() *cobra.Command {
	g := &connect.Flags{Warn: warn}
	root := &cobra.Command{
		Use:   "tokenbroker",
		Short: "Short-lived tokens for Kubernetes, Argo CD, Forgejo and Vault, from one Kanidm API token",
		Example: `  tokenbroker demo
  tokenbroker --config tokenbroker.yaml doctor
  tokenbroker --config tokenbroker.yaml run -- tofu apply`,
		Args:                       unknownCommand,
		RunE:                       func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
		SilenceErrors:              true,
		SilenceUsage:               true,
		SuggestionsMinimumDistance: 2,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return usage(cmd, text.Safe(err.Error())) })
	root.Version = releaseVersion()
	root.Flags().Bool("version", false, "print the version") // Without cobra's -v.
	flags := root.PersistentFlags()
	flags.StringVar(&g.Config, "config", "", "the settings `file` (or TOKENBROKER_CONFIG)")
	flags.StringVar(&g.Dir, "dir", "", "the broker's `folder` (or TOKENBROKER_DIR)")
	flags.BoolVar(&g.SocketOnly, "socket-only", false, "ask the broker in --dir, and ignore all settings")
	root.AddCommand(
		newServeCommand(g), newHubCommand(g), newTokenCommand(g), newExecCredentialCommand(g), newKubeconfigCommand(g),
		newEnvCommand(g), newRunCommand(g), newGitCredentialCommand(g), newReadyCommand(g),
		newStatusCommand(g), newDoctorCommand(g), newCheckCommand(g), newDemoCommand(), newVersionCommand(), newCompletionCommand(),
	)
	return root
}

func usage(cmd *cobra.Command, problem string) error {
	return fault.Usage(problem, "usage: "+cmd.UseLine()+"; see `"+cmd.CommandPath()+" --help`")
}

func unknownCommand(root *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	hint := "see `tokenbroker --help`"
	if similar := root.SuggestionsFor(args[0]); len(similar) > 0 {
		hint = "did you mean `tokenbroker " + similar[0] + "`?"
	}
	return fault.Usage("unknown command "+text.Quoted(args[0]), hint)
}

// exactlyOneArg and noArgs differ from cobra's checks in that they do not repeat
// an argument, which may be a misplaced token.
func exactlyOneArg(what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 || args[0] == "" {
			return usage(cmd, cmd.Name()+" takes one argument: "+what)
		}
		return nil
	}
}

func noArgs(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return usage(cmd, cmd.Name()+" takes no arguments")
	}
	return nil
}
