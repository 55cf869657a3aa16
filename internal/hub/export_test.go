package hub

import (
	"context"

	"github.com/tokenbroker/tokenbroker/internal/config"
)

// WithoutListeners is a hub for tests in which no socket may stay open, and the function that ends it.
// It does not watch its files.
func WithoutListeners(settings *config.Config, options Options) (*Hub, func(), error) {
	h, err := newHub(context.Background(), settings, options)
	return h, h.close, err
}

// ReloadUnwatched is Reload for a hub that is WithoutListeners.
func (h *Hub) ReloadUnwatched() { _ = h.reload(nil) }
