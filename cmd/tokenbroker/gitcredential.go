package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/tools/git"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// quit follows a failure, once the request is known to be for us. Otherwise git
// would bury the cause under a prompt, or take a person's password from askpass.
const quit = "quit=1\n"

func (in *invocation) gitCredential(ctx context.Context) error {
	// There is nothing to store or erase, and git wants unknown actions ignored.
	if in.args[0] != "get" {
		_, err := io.Copy(io.Discard, io.LimitReader(os.Stdin, 1<<20))
		return err
	}
	isOurs, err := in.answerGit(ctx)
	if err != nil && (isOurs || in.gitTarget != "") {
		_ = result(quit)
	}
	return err
}

// answerGit also reports whether the request is for one of the targets.
func (in *invocation) answerGit(ctx context.Context) (isOurs bool, err error) {
	c, err := in.Connect(ctx, client.ViaGit)
	if err != nil {
		return false, err
	}
	targets, err := c.Targets(ctx)
	if err != nil {
		return false, err
	}
	asked, err := git.AskedOrigin(os.Stdin)
	if err != nil {
		return false, err
	}
	if in.gitTarget != "" {
		targets = slices.DeleteFunc(targets, func(t client.Target) bool { return t.Name != in.gitTarget })
	}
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
			return true, err
		}
		reply := "username=tokenbroker\npassword=" + token.Token + "\n"
		if !token.ExpiresAt.IsZero() {
			reply += fmt.Sprintf("password_expiry_utc=%d\n", token.ExpiresAt.Unix())
		}
		return true, result(reply)
	}
	return false, nil
}
