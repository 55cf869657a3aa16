package main

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/cluster"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hub"
	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/target"
)

func (in *invocation) adopt(ctx context.Context) error {
	settings, err := in.load()
	if err != nil {
		return err
	}
	var input []byte
	if !isTerminal(os.Stdin) {
		input, _ = io.ReadAll(io.LimitReader(os.Stdin, 64<<10)) // What is cut short is no token.
	}
	given, err := source.Read(target.Secret{Setting: "standard input", Value: exchange.NewSecret(string(input))})
	if err != nil {
		return fault.Usage(err.Error(), "pipe the token in, and give kubectl exec the flag -i:"+in.cmd.Example[1:])
	}
	const listing = "`kanidm service-account api-token status KEEPER` lists them, and `api-token destroy` ends one."
	if err = hub.Adopt(ctx, cluster.Own(), settings, given, in.trusted); err == nil {
		fmt.Println("The hub has saved a token of its own for the keeper, and destroyed the one that you gave.\n" +
			"It leaves alone any others, such as that of a lost state: " + listing)
	} else {
		fmt.Fprintln(os.Stderr, "A token that is not adopted goes on working, with any others: "+listing)
	}
	return err
}
