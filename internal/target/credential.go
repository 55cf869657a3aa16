package target

import (
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// A Kind is one way to come by a credential. Package source has a file for each.
type Kind string

// These kinds change how a target is served. Package source declares the others.
const (
	// Static is a file that holds the credential itself.
	Static Kind = "static"
	// Relayed is a static credential of a hub. It never leaves the hub, so requests go through the hub's proxy.
	Relayed Kind = "relayed"
	// Signed is a token that the hub signs itself.
	Signed Kind = "signed"
)

// A Credential says whom to act as, and how to prove it.
type Credential struct {
	Kind Kind
	// Account is the account that a hub's grant names, if it names one.
	Account string
	// Secret is the subject token or, if Kind is Static, the credential itself.
	Secret, ClientSecret Secret
	// Exchange lacks its Transport. Issuer is how to reach its IssuerURL.
	Exchange exchange.Config
	Issuer   transport.Route
}

// Secrets lists every Secret above. The fingerprint covers them, and no child process inherits them.
func (c Credential) Secrets() []Secret { return []Secret{c.Secret, c.ClientSecret} }

// A Secret says where a long-lived secret is kept.
type Secret struct {
	// Setting names it in messages.
	Setting string
	// File is empty when Value came from the environment.
	File  string
	Value exchange.Secret
	// FromActions means that the CI job's own token is asked for instead.
	FromActions bool
}

// IsSet reports whether there is anywhere to get the secret from.
func (s Secret) IsSet() bool { return s.File != "" || s.Value.Reveal() != "" || s.FromActions }

const (
	// SubjectTokenVariable holds the API token where there is no file for it.
	SubjectTokenVariable = "TOKENBROKER_SUBJECT_TOKEN"
	// ActionsTokenVariable holds the secret with which a job of Forgejo or GitHub Actions asks for its OIDC token.
	ActionsTokenVariable = "ACTIONS_ID_TOKEN_REQUEST_TOKEN"
)
