package main

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/cluster"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hub"
	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/target"
)

func newAdoptCommand(load func() (*config.Config, error)) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "adopt",
		Short:   "Replace the keeper's API token on standard input with one that only the hub knows",
		Example: "  kanidm service-account api-token generate tokenbroker adopt --readwrite | tokenbroker hub adopt",
		Args:    noArgs,
	}
	trusted := cmd.Flags().StringSlice("trust", nil, "accept that this `namespace/account` can read the hub's state")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		settings, err := load()
		if err != nil {
			return err
		}
		var input []byte
		if !term.IsTerminal(int(os.Stdin.Fd())) {
			input, _ = io.ReadAll(io.LimitReader(os.Stdin, 64<<10)) // What is cut short is no token.
		}
		given, err := source.Read(target.Secret{Setting: "standard input", Value: exchange.NewSecret(string(input))})
		if err != nil {
			return fault.Usage(err.Error(), "pipe the token in, and give kubectl exec the flag -i:"+cmd.Example[1:])
		}
		const listing = "`kanidm service-account api-token status KEEPER` lists them, and `api-token destroy` ends one."
		if err = hub.Adopt(cmd.Context(), cluster.Own(), settings, given, *trusted); err == nil {
			fmt.Println("The hub has saved a token of its own for the keeper, and destroyed the one that you gave.\n" +
				"It leaves alone any others, such as that of a lost state: " + listing)
		} else {
			fmt.Fprintln(os.Stderr, "A token that is not adopted goes on working, with any others: "+listing)
		}
		return err
	}
	return cmd
}
