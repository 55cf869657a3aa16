package files

import (
	"context"
	"errors"
	"os"
	"syscall"
)

// ErrLocked means that another process holds the lock.
var ErrLocked = errors.New("locked by another process")

// TryLock takes a lock that the kernel frees however the process ends.
func TryLock(path string) (unlock func(), err error) { return lock(path, syscall.LOCK_NB) }

// lock returns an unlock that is safe to call after an error too.
func lock(path string, flags int) (unlock func(), err error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|syscall.O_NOFOLLOW, 0o600)
	unlock = func() { _ = file.Close() }
	if err != nil {
		return unlock, err
	}
	if err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|flags); err != nil {
		unlock()
	}
	if errors.Is(err, syscall.EWOULDBLOCK) {
		err = ErrLocked
	}
	return unlock, err
}

// Lock waits for the lock, and returns ErrLocked if ctx ends first. It sleeps in
// the kernel, because many processes that polled would starve the lock's holder.
func Lock(ctx context.Context, path string) (unlock func(), err error) {
	var release func()
	taken := make(chan error)
	go func() {
		var err error
		release, err = lock(path, 0)
		select {
		case taken <- err:
		case <-ctx.Done():
			release()
		}
	}()
	select {
	case err := <-taken:
		return release, err
	case <-ctx.Done():
		return nil, ErrLocked
	}
}
