package process

import "golang.org/x/sys/unix"

// A process that is not dumpable leaves no core, and only root may trace it or
// read its memory and environment in /proc. Exec clears the flag for children.
func denyInspection() error { return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) }
