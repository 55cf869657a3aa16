package exchange

import (
	"fmt"
	"io"

	"github.com/tokenbroker/tokenbroker/internal/text"
)

// A Secret is a string that fmt, slog and encoding/json cannot print. It is
// behind a pointer because fmt ignores the methods of an unexported field.
//
// Two Secrets are == when one is a copy of the other, not when their strings match.
type Secret struct{ value *string }

// NewSecret hides s.
func NewSecret(s string) Secret { return Secret{&s} }

// Reveal returns the string. It is empty for the zero Secret.
func (s Secret) Reveal() string {
	if s.value == nil {
		return ""
	}
	return *s.value
}

// Format prints a placeholder for every verb.
func (Secret) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, text.Redacted) }

// MarshalText returns a placeholder.
func (Secret) MarshalText() ([]byte, error) { return []byte(text.Redacted), nil }
