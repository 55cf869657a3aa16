package target

import (
	"slices"

	"github.com/tokenbroker/tokenbroker/internal/fault"
)

// An Identified is a target in any of its forms.
type Identified interface{ ID() string }

// IDs lists the targets in order.
func IDs[T Identified](all []T) (ids []string) {
	for _, t := range all {
		ids = append(ids, t.ID())
	}
	return ids
}

// Choose returns the targets that have these IDs, or all of them if there are none.
func Choose[T Identified](all []T, ids ...string) ([]T, error) {
	known := IDs(all)
	for _, id := range ids {
		if !slices.Contains(known, id) {
			return nil, fault.NoSuchTarget(id, known)
		}
	}
	return slices.DeleteFunc(slices.Clone(all), func(t T) bool {
		return len(ids) > 0 && !slices.Contains(ids, t.ID())
	}), nil
}
