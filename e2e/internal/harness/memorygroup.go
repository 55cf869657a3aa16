package harness

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// A MemoryGroup is a cgroup, of version 1 or 2, with a limit on memory and no swap.
type MemoryGroup struct {
	dir string
	// peakFile and eventsFile differ between the versions.
	peakFile, eventsFile string
}

// NewMemoryGroup skips the test if this user may not make a cgroup.
func NewMemoryGroup(t testing.TB, mebibytes int) *MemoryGroup {
	t.Helper()
	own, _ := os.ReadFile("/proc/self/cgroup")
	limit := strconv.Itoa(mebibytes << 20)
	g, parent, settings := &MemoryGroup{peakFile: "memory.peak", eventsFile: "memory.events"}, "", map[string]string{"memory.max": limit, "memory.swap.max": "0"}
	if v1 := regexp.MustCompile(`(?m)^\d+:memory:(.*)$`).FindSubmatch(own); v1 != nil {
		g.peakFile, g.eventsFile = "memory.max_usage_in_bytes", "memory.oom_control"
		parent, settings = "/sys/fs/cgroup/memory"+string(v1[1]), map[string]string{"memory.limit_in_bytes": limit, "memory.swappiness": "0"}
	} else if v2 := regexp.MustCompile(`(?m)^0::(.*)$`).FindSubmatch(own); v2 != nil {
		parent = delegatingGroup(filepath.Join("/sys/fs/cgroup", string(v2[1])))
	}
	if parent == "" {
		t.Skip("no cgroup here hands out the memory controller")
	}
	var err error
	if g.dir, err = os.MkdirTemp(parent, "tokenbroker-test-"); err != nil {
		t.Skipf("cannot make a cgroup: %v", err)
	}
	t.Cleanup(func() { Eventually(t, "the cgroup to empty", func() error { return os.Remove(g.dir) }) })
	for name, value := range settings {
		// A kernel without swap has no file for it.
		if _, err := os.Stat(filepath.Join(g.dir, name)); name != "memory.swap.max" || !errors.Is(err, fs.ErrNotExist) {
			WriteFile(t, g.dir, name, value)
		}
	}
	return g
}

// delegatingGroup finds the nearest group whose children get the memory controller.
// In version 2 a group that holds processes cannot be that one.
func delegatingGroup(dir string) string {
	for ; strings.HasPrefix(dir, "/sys/fs/cgroup"); dir = filepath.Dir(dir) {
		if controllers, _ := os.ReadFile(dir + "/cgroup.subtree_control"); slices.Contains(strings.Fields(string(controllers)), "memory") {
			return dir
		}
	}
	return ""
}

// StartBroker runs a broker in the group as a sidecar runs: its folder is in
// memory, and the pages of its program are charged to it.
func (g *MemoryGroup) StartBroker(t testing.TB, settings string, env ...string) *Broker {
	t.Helper()
	volume, err := os.MkdirTemp("/dev/shm", "e2e")
	testkit.Check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(volume) })
	b := &Broker{Dir: filepath.Join(volume, "run")}
	b.serve = b.Command(t, "serve", "--config", TempFile(t, "tokenbroker.yaml", settings)).WithEnv(env...).Under(g.Enter())
	b.start(t)
	return b
}

// Enter is for Under. It runs a copy of the program in the group, so that its pages are charged there.
func (g *MemoryGroup) Enter() Command {
	const script = `echo $$ > "$0/cgroup.procs"; cp "$1" tokenbroker; sync tokenbroker; shift; exec ./tokenbroker "$@"`
	return Command{Path: "sh", Args: []string{"-ec", script, g.dir}}
}

// Peak is the most memory that the group has held, in MiB, or 0 if the kernel does not say.
func (g *MemoryGroup) Peak() int {
	content, _ := os.ReadFile(filepath.Join(g.dir, g.peakFile))
	bytes, _ := strconv.Atoi(strings.TrimSpace(string(content)))
	return bytes >> 20
}

// WantNoKill fails the test if the kernel has killed a process of the group for its memory.
func (g *MemoryGroup) WantNoKill(t testing.TB) {
	t.Helper()
	WantIn(t, ReadFile(t, filepath.Join(g.dir, g.eventsFile)), "oom_kill 0\n")
}
