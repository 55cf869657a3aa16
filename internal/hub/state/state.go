// Package state keeps the few secrets that the replicas of a hub share, in one Secret or one folder.
// Each replica works from a copy in memory, and so serves on while the store cannot be reached.
package state

import (
	"bytes"
	"context"
	"errors"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tokenbroker/tokenbroker/internal/cluster"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
)

// PollInterval is how soon a replica learns of what another has written.
const PollInterval = 10 * time.Second

// The files of a folder, which are also the keys of a Secret.
const (
	stateFile = "state.json"
	caFile    = "ca.crt"
)

// ErrConflict means that someone else wrote to the store after it was read.
var ErrConflict = cluster.ErrConflict

// A Store is where the state is saved.
type Store interface {
	// Load returns the saved document, or nil if there is none yet, and the version to pass to Save.
	Load(ctx context.Context) (document []byte, version string, err error)
	// Save returns ErrConflict unless the store is still at version. After another error it may have saved or not.
	Save(ctx context.Context, document, authorities []byte, version string) error
}

// A State is one replica's view of a Store. Its methods are safe for concurrent use.
type State struct {
	store Store
	// turn is held while the store is used, so that a slow read cannot bring back an older document.
	turn    *semaphore.Weighted
	current atomic.Pointer[Document]
}

// New returns a State that is empty until its first Refresh or Update.
func New(store Store) *State {
	s := &State{store: store, turn: semaphore.NewWeighted(1)}
	s.current.Store(&Document{Format: format})
	return s
}

// Open is New for the store that the settings name. It creates a folder that is missing.
// Outside a pod, own is nil.
func Open(settings config.HubState, own *cluster.Cluster) (*State, error) {
	if settings.Dir != "" {
		return New(Folder(settings.Dir)), unusableFolder(os.MkdirAll(settings.Dir, 0o700))
	}
	if own != nil {
		return New(SecretStore{own, settings.Secret}), nil
	}
	return nil, fault.Usage("hub.state.secret needs a pod with its ServiceAccount mounted",
		"outside Kubernetes, use hub.state.dir")
}

// Current is the document as it was last read or written. The caller must not change its slices.
func (s *State) Current() Document { return *s.current.Load() }

// Refresh reads the store. If that fails, Current stays as it was.
func (s *State) Refresh(ctx context.Context) error {
	return s.Update(ctx, func(*Document) error { return nil })
}

// Update reads the store, lets change edit a copy, and saves the copy if it differs and nobody has written since.
// Otherwise it starts again. A write whose reply was lost looks like someone else's, so change must first look
// whether its work is done. It must not call the State's Refresh or Update.
func (s *State) Update(ctx context.Context, change func(*Document) error) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if err := s.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.turn.Release(1)
	for {
		if err := s.tryUpdate(ctx, change); !errors.Is(err, ErrConflict) || ctx.Err() != nil {
			return err
		}
	}
}

func (s *State) tryUpdate(ctx context.Context, change func(*Document) error) error {
	content, version, err := s.store.Load(ctx)
	if err != nil {
		return err
	}
	stored, err := decode(content)
	if err != nil {
		return err
	}
	// A store that has been emptied is filled again, since memory then has the only copy.
	if content != nil {
		s.current.Store(stored)
	}
	draft, _ := decode(s.Current().encode()) // This makes a deep copy.
	if err := change(draft); err != nil || bytes.Equal(draft.encode(), stored.encode()) {
		return err
	}
	if err = s.store.Save(ctx, draft.encode(), []byte(draft.Roots()), version); err == nil {
		s.current.Store(draft)
	}
	return err
}
