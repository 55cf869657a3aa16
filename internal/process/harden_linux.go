package process

import "golang.org/x/sys/unix"

// Harden makes this process not dumpable. It then leaves no core, and only root may
// trace it or read its memory and environment in /proc. Exec clears the flag for children.
func Harden() error { return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) }
