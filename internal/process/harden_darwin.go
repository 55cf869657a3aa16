package process

import "golang.org/x/sys/unix"

// Harden forbids core dumps and tracing.
func Harden() error {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_CORE, &limit); err != nil {
		return err
	}
	limit.Cur = 0
	if err := unix.Setrlimit(unix.RLIMIT_CORE, &limit); err != nil {
		return err
	}
	return unix.PtraceDenyAttach()
}
