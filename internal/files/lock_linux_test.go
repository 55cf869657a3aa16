package files_test

import (
	"fmt"
	"os"
	"regexp"
	"syscall"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// Hundreds of waiters that polled would starve the lock's holder on a busy machine.
func TestWaiterSleepsInTheKernel(t *testing.T) {
	path := testkit.Dir(t) + "/lock"
	unlock, err := files.TryLock(path)
	testkit.Check(t, err)
	taken := make(chan error, 1)
	go func() {
		unlock, err := files.Lock(t.Context(), path)
		if taken <- err; err == nil {
			unlock()
		}
	}()
	inode := testkit.Must(os.Stat(path)).Sys().(*syscall.Stat_t).Ino
	waiting := regexp.MustCompile(fmt.Sprintf(`-> FLOCK .*:%d `, inode))
	testkit.Eventually(t, "the kernel to list a waiter", func() bool { return waiting.MatchString(testkit.Read("/proc/locks")) })
	unlock()
	testkit.Check(t, <-taken)
}
