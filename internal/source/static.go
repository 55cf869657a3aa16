package source

import (
	"context"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/target"
)

func init() {
	kinds[target.Static] = func(b base) (Source, error) { return file{b}, nil }
}

// A file is the credential itself.
type file struct{ base }

func (f file) Fetch(_ context.Context, secrets exchange.Credentials) (exchange.Token, error) {
	if _, isAPIToken := jwt.ParseAPIToken(secrets.SubjectToken.Reveal()); isAPIToken && !f.staysInProxy {
		return exchange.Token{}, fault.Usage(f.Secret.Setting+" holds a Kanidm API token, which is never handed out",
			"give the target a url and remove `proxy_addr: none`, so that tools get a key; "+
				"to exchange it, use subject_token_file")
	}
	return exchange.Token{Value: secrets.SubjectToken}, nil
}
