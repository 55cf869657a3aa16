package source

import (
	"context"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/target"
)

func init() {
	kinds[target.Static] = func(_ *Factory, t target.Spec) (Source, error) { return file{t.Credential.Secret, t.OnlyKey()}, nil }
}

// A file is the credential itself.
type file struct {
	secret target.Secret
	// staysInProxy means that a running broker gives its callers only a key.
	staysInProxy bool
}

func (f file) Secrets() (exchange.Credentials, error) {
	token, err := Read(f.secret)
	return exchange.Credentials{SubjectToken: token}, err
}

func (f file) Fetch(_ context.Context, secrets exchange.Credentials) (exchange.Token, error) {
	if _, isAPIToken := jwt.ParseAPIToken(secrets.SubjectToken.Reveal()); isAPIToken && !f.staysInProxy {
		return exchange.Token{}, fault.Usage(f.secret.Setting+" holds a Kanidm API token, which is never handed out",
			"give the target a url and remove `proxy_addr: none`, so that tools get a key; to exchange it, use subject_token_file")
	}
	return exchange.Token{Value: secrets.SubjectToken}, nil
}

func (f file) Diagnose(ctx context.Context, d *Diagnosis) {
	if d.checkSecret(f) {
		d.checkToken(ctx)
	}
}

func (file) IsIssued() bool              { return false }
func (file) Close(context.Context) error { return nil }
