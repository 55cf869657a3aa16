package files

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/budget"
)

// ErrLocked means that another process holds the lock.
var ErrLocked = errors.New("locked by another process")

// TryLock takes a lock that the kernel frees however the process ends. unlock is safe to call after an error too.
func TryLock(path string) (unlock func(), err error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|syscall.O_NOFOLLOW, 0o600)
	unlock = func() { _ = file.Close() }
	if err == nil {
		err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	}
	if err != nil {
		unlock()
	}
	if errors.Is(err, syscall.EWOULDBLOCK) {
		err = ErrLocked
	}
	return unlock, err
}

// Lock is TryLock until ctx ends. It tries less and less often, since hundreds of
// processes that kept asking would starve the lock's holder on a busy machine.
func Lock(ctx context.Context, path string) (unlock func(), err error) {
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		unlock, err = TryLock(path)
		if !errors.Is(err, ErrLocked) || !budget.Sleep(ctx, pause) {
			return unlock, err
		}
	}
}
