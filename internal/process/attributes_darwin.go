package process

import "syscall"

func attributes(ownGroup bool) *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: ownGroup} }

// adoptOrphans does nothing: macOS gives them all to launchd.
func adoptOrphans() {}
