package harness

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"
)

const offlineVariable = "E2E_OFFLINE"

// MainOffline is Main in a network namespace that has loopback alone. It is for
// programs that cannot be told to stay there: act looks for a route to the
// internet, and Argo CD's controller listens on every address.
func MainOffline(m *testing.M) {
	if os.Getenv(offlineVariable) != "" {
		Main(m)
		return
	}
	if runtime.GOOS != "linux" {
		fmt.Println("skipped: these tests need a network namespace, which only Linux has")
		return
	}
	// Build will not be able to download anything.
	download := exec.Command("go", "mod", "download")
	download.Dir = RepoPath()
	tests := exec.Command("unshare", append([]string{"--net", "--map-root-user", "sh", "-ec", `ip link set lo up; exec "$@"`, "sh"}, os.Args...)...)
	tests.Env, tests.SysProcAttr = append(os.Environ(), offlineVariable+"=1"), &syscall.SysProcAttr{}
	dieWithParent(tests.SysProcAttr)
	for _, cmd := range []*exec.Cmd{download, tests} {
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		if err := cmd.Run(); err != nil {
			fmt.Fprintf(os.Stderr, "%s: %v\n", cmd.Args[0], err)
			os.Exit(1)
		}
	}
}
