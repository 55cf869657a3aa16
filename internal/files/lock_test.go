package files_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func TestLockWaitsForItsHolderOrItsContext(t *testing.T) {
	path := testkit.Dir(t) + "/lock"
	synctest.Test(t, func(t *testing.T) {
		time.AfterFunc(3*time.Second, testkit.Must(files.TryLock(path)))
		began := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := files.Lock(ctx, path); !errors.Is(err, files.ErrLocked) || time.Since(began) != time.Second {
			t.Fatalf("after %s: %v", time.Since(began), err)
		}
		testkit.Must(files.Lock(t.Context(), path))()
		if waited := time.Since(began); waited < 3*time.Second || waited > 3250*time.Millisecond {
			t.Fatalf("took the lock after %s", waited)
		}
	})
}
