package hub

import (
	"context"

	"github.com/tokenbroker/tokenbroker/internal/hub/callers"
)

// WithoutListeners is a hub for tests in which no socket may stay open, and the function that ends it.
func WithoutListeners(options Options, platforms ...callers.Config) (*Hub, func(), error) {
	h, err := newHub(context.Background(), options)
	if err != nil {
		return nil, nil, err
	}
	h.state.Load().verifier = callers.New(options.Config.Hub.URL, platforms)
	return h, h.close, nil
}
