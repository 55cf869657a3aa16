package state

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
)

// format is the newest layout of a Document that this program knows. A release that adds a field raises it,
// because an older replica would drop that field when it writes.
const format = 1

// ErrDamaged means that the saved document, or a key in it, cannot be read.
var ErrDamaged = fault.Usage("the hub's state is damaged",
	"remove "+stateFile+", which a running hub then saves again; if none runs, run `tokenbroker hub adopt`")

// A Document is all that the replicas of a hub share.
type Document struct {
	Format int    `json:"format"`
	Keeper Keeper `json:"keeper,omitzero"`
	// SigningKeys sign the tokens of signed targets. In both lists the oldest key comes first.
	SigningKeys []Key `json:"signing_keys,omitempty"`
	// Authorities issue the hub's own certificate.
	Authorities []Key `json:"authorities,omitempty"`
}

// Roots are the certificates of all authorities, in PEM.
func (d Document) Roots() (roots string) {
	for _, authority := range d.Authorities {
		roots += authority.Certificate
	}
	return roots
}

// Keeper is the keeper's API token, and what is needed to replace it safely.
type Keeper struct {
	// Mark is in the label of every API token that this hub makes, and tells them from anyone else's.
	Mark string `json:"mark"`
	Minted
	// Given has the IDs of the tokens that were given to `hub adopt`, which the hub may destroy too.
	Given []string `json:"given"`
	// Trusted are the readers of the state that `hub adopt --trust` accepted, as namespace/account.
	Trusted []string `json:"trusted,omitempty"`
}

// Minted is an API token that Kanidm has made for the hub.
type Minted struct {
	// Origin is that of the Kanidm. The token is sent nowhere else, whatever the settings become.
	Origin  string `json:"origin"`
	Token   Secret `json:"token"`
	TokenID string `json:"token_id"`
	// Created is by Kanidm's clock.
	Created time.Time `json:"created"`
}

// A Key is a private key and its self-signed certificate, in PEM. Host is the one that an authority vouches for.
type Key struct {
	Private     Secret    `json:"private"`
	Certificate string    `json:"certificate,omitempty"`
	Host        string    `json:"host,omitempty"`
	Created     time.Time `json:"created"`
}

// A Secret is hidden from fmt, but encoding/json reveals it so that it can be saved. Never log a Document.
type Secret struct{ exchange.Secret }

// NewSecret hides s.
func NewSecret(s string) Secret { return Secret{exchange.NewSecret(s)} }

// MarshalJSON returns the secret itself.
func (s Secret) MarshalJSON() ([]byte, error) { return json.Marshal(s.Reveal()) }

// UnmarshalText hides text.
func (s *Secret) UnmarshalText(text []byte) error {
	*s = NewSecret(string(text))
	return nil
}

func (d Document) encode() []byte {
	content, _ := json.Marshal(d) // Strings and times always encode.
	return content
}

// decode reads a saved document. No content is the state of a new hub.
func decode(content []byte) (*Document, error) {
	if content == nil {
		return &Document{Format: format}, nil
	}
	var document Document
	// The error is not shown, since it could quote a secret.
	err := json.Unmarshal(content, &document)
	if document.Format > format {
		return nil, fault.Usage(
			fmt.Sprintf("the hub's state has format %d, and this release knows only up to %d", document.Format, format),
			"run the newer release that wrote it; this one leaves it as it is")
	}
	if err != nil || document.Format < 1 {
		return nil, ErrDamaged
	}
	return &document, nil
}
