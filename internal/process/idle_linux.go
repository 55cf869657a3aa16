package process

import (
	"fmt"
	"os"
	"runtime/debug"
	"strings"

	"golang.org/x/sys/unix"
)

// ReleaseStartUpMemory gives back what only the start needed: the garbage from
// parsing the system's roots, and the pages of code. The kernel has by then mapped
// nearly the whole program, and it maps a page again from its cache when that is used.
func ReleaseStartUpMemory() {
	debug.FreeOSMemory()
	mappings, _ := os.ReadFile("/proc/self/maps")
	for line := range strings.Lines(string(mappings)) {
		var start, end uintptr
		// The first code is the program's own. It is never written to, so nothing is lost.
		if _, err := fmt.Sscanf(line, "%x-%x r-xp", &start, &end); err == nil {
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, start, end-start, unix.MADV_DONTNEED)
			return
		}
	}
}
