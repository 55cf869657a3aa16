package harness

import "syscall"

// dieWithParent covers a test binary that times out, which runs no cleanup.
func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }
