package process

import "runtime/debug"

// ReleaseStartUpMemory gives back the garbage that an idle process would hold on to.
func ReleaseStartUpMemory() { debug.FreeOSMemory() }
