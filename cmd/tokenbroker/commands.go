package main

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tokenbroker/tokenbroker/internal/connect"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/tools/variables"
)

// An invocation is one parsed command line. Each command is a method of it.
type invocation struct {
	connect.Flags
	cmd  *cobra.Command
	args []string

	// These are the flags of single commands, which newRootCommand explains.
	stayUp, withHub                                   bool
	minTTL, wait                                      time.Duration
	output                                            outputFormat
	targets, trusted, claims                          []string
	format, pluginPath, gitTarget, caller, claimsFile string
}

// add declares a command that calls run, and returns its flags.
func (in *invocation) add(parent *cobra.Command, run func(context.Context) error, cmd *cobra.Command) *pflag.FlagSet {
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		in.cmd, in.args = cmd, args
		return run(cmd.Context())
	}
	parent.AddCommand(cmd)
	return cmd.Flags()
}

// newRootCommand declares the whole command line.
func newRootCommand() *cobra.Command {
	const (
		minTTLUsage = "renew first if a token has less than this left, such as 90s or 5m"
		outputUsage = "the format of the result"
	)
	in := &invocation{output: "text"}
	root := &cobra.Command{
		Use:   "tokenbroker",
		Short: "Short-lived tokens for Kubernetes, Argo CD, Forgejo and Vault, from one Kanidm API token",
		Example: `  tokenbroker demo
  tokenbroker --config tokenbroker.yaml doctor
  tokenbroker --config tokenbroker.yaml run -- tofu apply`,
		Version:                    releaseVersion(),
		Args:                       unknownCommand,
		RunE:                       func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
		SilenceErrors:              true,
		SilenceUsage:               true,
		SuggestionsMinimumDistance: 2,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return usage(cmd, err.Error()) })
	root.Flags().Bool("version", false, "print the version") // Without cobra's -v.
	flags := root.PersistentFlags()
	flags.StringVar(&in.Config, "config", "", "the settings `file` (or TOKENBROKER_CONFIG)")
	flags.StringVar(&in.Dir, "dir", "", "the broker's `folder` (or TOKENBROKER_DIR)")
	flags.BoolVar(&in.SocketOnly, "socket-only", false, "ask the broker in --dir, and ignore all settings")

	flags = in.add(root, in.serve, &cobra.Command{
		Use:   "serve",
		Short: "Run the broker: renew the tokens, and serve the socket, the files and the proxies",
		Args:  noArgs,
	})
	flags.BoolVar(&in.stayUp, "stay-up", false,
		"with wrong settings, become ready anyway and give every call the cause")

	hub := &cobra.Command{
		Use:   "hub",
		Short: "Run the hub: hold every API token, and serve pods and CI jobs that hold none",
		Args:  noArgs,
	}
	in.add(root, in.hub, hub)

	flags = in.add(hub, in.adopt, &cobra.Command{
		Use:     "adopt",
		Short:   "Replace the keeper's API token on standard input with one that only the hub knows",
		Example: "  kanidm service-account api-token generate tokenbroker adopt --readwrite | tokenbroker hub adopt",
		Args:    noArgs,
	})
	flags.StringSliceVar(&in.trusted, "trust", nil, "accept that this `namespace/account` can read the hub's state")

	flags = in.add(root, in.token, &cobra.Command{
		Use:               "token TARGET",
		Short:             "Print a target's token",
		Example:           "  ARGOCD_AUTH_TOKEN=$(tokenbroker token argocd) argocd app list",
		Args:              oneArg,
		ValidArgsFunction: in.completeTargets,
	})
	flags.DurationVar(&in.minTTL, "min-ttl", 0, minTTLUsage)

	in.add(root, in.execCredential, &cobra.Command{
		Use:               "exec-credential TARGET",
		Short:             "Print a target's token for kubectl and client-go",
		Args:              oneArg,
		ValidArgsFunction: in.completeTargets,
	})

	flags = in.add(root, in.kubeconfig, &cobra.Command{
		Use:   "kubeconfig [TARGET...]",
		Short: "Print a kubeconfig with a context for each Kubernetes target, and no secret",
		Example: `  tokenbroker --config tokenbroker.yaml kubeconfig > ~/.kube/tokenbroker
  tokenbroker kubeconfig production --command /run/tokenbroker/bin/tokenbroker`,
		ValidArgsFunction: in.completeTargets,
	})
	flags.StringVar(&in.pluginPath, "command", "", "the `path` of tokenbroker where the kubeconfig will be used")

	flags = in.add(root, in.env, &cobra.Command{
		Use:   "env [TARGET...]",
		Short: "Print the targets' variables for a shell, or hand them to a CI job",
		Example: `  variables=$(tokenbroker env argocd) && eval "$variables"
  tokenbroker env --format fish | source
  tokenbroker env --format github`,
		ValidArgsFunction: in.completeTargets,
	})
	flags.DurationVar(&in.minTTL, "min-ttl", 0, minTTLUsage)
	flags.StringVar(&in.format, "format", "sh",
		"one of "+strings.Join(variables.Formats, ", ")+"; github appends to $GITHUB_ENV and masks the tokens")

	flags = in.add(root, in.run, &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run a command with the targets' variables, hosting a broker for it if none runs",
		Example: `  tokenbroker run -- tofu apply
  tokenbroker run --target argocd -- argocd app list`,
	})
	flags.SetInterspersed(false)
	flags.StringSliceVar(&in.targets, "target", nil, "use only the targets with these `names`")
	flags.DurationVar(&in.minTTL, "min-ttl", 0, minTTLUsage)

	flags = in.add(root, in.gitCredential, &cobra.Command{
		Use:   "git-credential get|store|erase",
		Short: "Answer git's request for a Forgejo target's credential",
		Example: `  # The empty value clears your other helpers for this URL. They would save the token.
  git config --global --replace-all credential.https://git.example.com.helper ''
  git config --global --add credential.https://git.example.com.helper '!tokenbroker git-credential'`,
		Args: oneArg,
	})
	flags.StringVar(&in.gitTarget, "target", "", "answer only for the target with this `name`")

	flags = in.add(root, in.ready, &cobra.Command{
		Use:   "ready",
		Short: "Succeed once the broker has written its files and tried each target",
		Long: `Succeed once the broker has written its files and tried each target.

A refused token does not fail the probe. It fails the command that needs the
token, which can then name the cause.`,
		Args: noArgs,
	})
	flags.DurationVar(&in.wait, "wait", 0, "how long to wait for the broker to start")

	flags = in.add(root, in.status, &cobra.Command{
		Use:   "status",
		Short: "Show each target's identity, time left, next renewal and last error",
		Args:  noArgs,
	})
	flags.VarP(&in.output, "output", "o", outputUsage)

	flags = in.add(root, in.doctor, &cobra.Command{
		Use:               "doctor [TARGET...]",
		Short:             "Check each link from the settings to the service, and say how to mend what fails",
		ValidArgsFunction: in.completeTargets,
	})
	flags.VarP(&in.output, "output", "o", outputUsage)

	flags = in.add(root, in.check, &cobra.Command{
		Use:   "check [FILE...]",
		Short: "Find mistakes in a settings file or in rendered manifests, offline and with no secret",
		Long: `Find mistakes in a settings file or in rendered manifests, offline and with no secret.

A FILE of - is standard input. Without any, it checks the file that --config names.
It exits with 2 if it finds a problem. Warnings alone do not fail it.`,
		Example: `  tokenbroker check tokenbroker.yaml
  kustomize build . | tokenbroker check -
  tokenbroker check hub.yaml --caller cluster --claim namespace=iac --claim service_account=k8s-config`,
	})
	flags.StringVar(&in.caller, "caller", "",
		"say what the hub would grant to the caller of this `name`, given its claims")
	flags.StringArrayVar(&in.claims, "claim", nil, "a claim of that caller, as `name=value`; repeat it for more")
	flags.StringVar(&in.claimsFile, "claims", "", "a `file` with the JSON payload of that caller's token")

	flags = in.add(root, in.demo, &cobra.Command{
		Use:   "demo [--hub] [-- COMMAND [ARG...]]",
		Short: "Show the whole flow on a built-in issuer, with nothing to set up",
		Example: `  tokenbroker demo
  tokenbroker demo --hub
  tokenbroker demo -- tokenbroker status`,
	})
	flags.SetInterspersed(false)
	flags.BoolVar(&in.withHub, "hub", false, "play a CI job that holds no secret, and gets its tokens from a hub")

	in.add(root, printVersion, &cobra.Command{Use: "version", Short: "Print the version", Args: noArgs})

	// Left alone, cobra's command would print its help and succeed when given an unknown shell.
	root.InitDefaultCompletionCmd()
	completion, _, _ := root.Find([]string{"completion"})
	completion.Args, completion.RunE = root.Args, root.RunE
	return root
}

// completeTargets offers the targets' names to a shell.
func (in *invocation) completeTargets(
	cmd *cobra.Command, _ []string, _ string,
) (names []string, _ cobra.ShellCompDirective) {
	if c, err := in.Connect(cmd.Context(), ""); err == nil {
		targets, _ := c.Targets(cmd.Context())
		names = target.IDs(targets)
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func usage(cmd *cobra.Command, problem string) error {
	return fault.Usage(problem, "usage: "+cmd.UseLine()+"; see `"+cmd.CommandPath()+" --help`")
}

func unknownCommand(parent *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	hint := "see `" + parent.CommandPath() + " --help`"
	if similar := parent.SuggestionsFor(args[0]); len(similar) > 0 {
		hint = "did you mean `" + parent.CommandPath() + " " + similar[0] + "`?"
	}
	return fault.Usage("unknown command "+text.Quoted(args[0]), hint)
}

// oneArg and noArgs differ from cobra's checks in that they do not repeat
// an argument, which may be a misplaced token.
func oneArg(cmd *cobra.Command, args []string) error {
	if len(args) != 1 || args[0] == "" {
		return usage(cmd, cmd.Name()+" takes one argument")
	}
	return nil
}

func noArgs(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return usage(cmd, cmd.Name()+" takes no arguments")
	}
	return nil
}
