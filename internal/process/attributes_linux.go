package process

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// If we are killed outright, the command has lost its broker and should wind down.
func attributes(ownGroup bool) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: ownGroup, Pdeathsig: syscall.SIGTERM}
}

// adoptOrphans makes what the command leaves running our children, which we can wait for.
func adoptOrphans() { _ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }
