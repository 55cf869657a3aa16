package files

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"
)

// ErrLocked means that another process holds the lock.
var ErrLocked = errors.New("locked by another process")

// TryLock takes a lock that the kernel frees however the process ends.
func TryLock(path string) (unlock func(), err error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|syscall.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = file.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, ErrLocked
		}
		return nil, err
	}
	return func() { _ = file.Close() }, nil
}

// Lock waits for the lock, and returns ErrLocked if ctx ends first. It polls,
// since a blocking flock cannot be cancelled.
func Lock(ctx context.Context, path string) (unlock func(), err error) {
	for {
		if unlock, err := TryLock(path); !errors.Is(err, ErrLocked) {
			return unlock, err
		}
		select {
		case <-ctx.Done():
			return nil, ErrLocked
		case <-time.After(5 * time.Millisecond):
		}
	}
}
