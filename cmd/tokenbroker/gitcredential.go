package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/connect"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/tools/git"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// quit follows a failure, once the request is known to be for us. Otherwise git
// would bury the cause under a prompt, or take a person's password from askpass.
const quit = "quit=1\n"

func newGitCredentialCommand(g *connect.Flags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "git-credential get|store|erase",
		Short: "Answer git's request for a Forgejo target's credential",
		Example: `  # The empty value clears your other helpers for this URL. They would save the token.
  git config --global --replace-all credential.https://git.example.com.helper ''
  git config --global --add credential.https://git.example.com.helper '!tokenbroker git-credential'`,
		Args:      exactlyOneArg("get, store or erase"),
		ValidArgs: []string{"get", "store", "erase"},
	}
	only := cmd.Flags().String("target", "", "answer only for the target with this `name`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// There is nothing to store or erase, and git wants unknown actions ignored.
		if args[0] != "get" {
			_, err := io.Copy(io.Discard, io.LimitReader(os.Stdin, 1<<20))
			return err
		}
		err := answerGit(cmd.Context(), g, *only)
		if err != nil && *only != "" {
			_ = result(quit)
		}
		return err
	}
	return cmd
}

func answerGit(ctx context.Context, g *connect.Flags, only string) error {
	c, err := g.Connect(ctx, client.ViaGit)
	if err != nil {
		return err
	}
	targets, err := c.Targets(ctx)
	if err != nil {
		return err
	}
	asked, err := git.AskedOrigin(os.Stdin)
	if err != nil {
		return err
	}
	targets = slices.DeleteFunc(targets, func(t client.Target) bool { return only != "" && t.Name != only })
	for _, t := range git.Forges(targets) {
		var token client.Token
		switch {
		case transport.Within(t.URL, asked):
			token, err = c.Token(ctx, t.Name, 0)
		case transport.Within("http://"+t.Proxy, asked):
			token.Token, err = client.Client{Dir: c.Dir, Via: client.ViaGit}.Key(ctx, t.Name)
		case transport.Within(t.Upstream, asked):
			err = fault.Usage("the forge has refused the token of target "+t.Name+", or git went past its proxy",
				"run `tokenbroker doctor`; start git with `tokenbroker run`; if NO_PROXY covers the forge, "+
					"write the address as "+t.Upstream+"/OWNER/NAME; or set proxy_addr: none")
		default:
			continue
		}
		if err = cmp.Or(git.Undecided(t, targets), err); err != nil {
			if only == "" {
				_ = result(quit)
			}
			return err
		}
		reply := "username=tokenbroker\npassword=" + token.Token + "\n"
		if !token.ExpiresAt.IsZero() {
			reply += fmt.Sprintf("password_expiry_utc=%d\n", token.ExpiresAt.Unix())
		}
		return result(reply)
	}
	return nil
}
