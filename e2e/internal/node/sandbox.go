package node

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// cniPlugins is where Debian's containernetworking-plugins are.
const cniPlugins = "/usr/lib/cni"

// Require skips the test, with the reason, on a machine that cannot run a node.
// Where E2E_NEED_NODE is set, as in CI, the test fails instead.
func Require(t testing.TB) {
	t.Helper()
	if err := obstacle(); err != nil && os.Getenv("E2E_NEED_NODE") != "" {
		t.Fatalf("a real node %v", err)
	} else if err != nil {
		t.Skipf("a real node %v", err)
	}
}

func obstacle() error {
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		return errors.New("needs root on Linux")
	}
	if _, err := os.Stat("/sys/fs/cgroup/pids/cgroup.procs"); err != nil {
		return errors.New("needs cgroups of version 1")
	}
	for _, program := range []string{"containerd", "ctr", "runc", "buildah", "busybox", "tini-static", "ip", "iptables", "nsenter", "setpriv", cniPlugins + "/bridge"} {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("needs %s: .ci/run lists the packages", program)
		}
	}
	return nil
}

// startSandbox makes the node's namespaces. They end when the test does, or its process.
func (n *Node) startSandbox(t testing.TB) {
	t.Helper()
	n.sandbox = harness.Build(t, "e2e/internal/node/sandbox")
	dir, err := os.MkdirTemp("", "e2e-node")
	testkit.Check(t, err)
	n.dir = dir
	harness.WriteFile(t, dir, "etc/hosts", "127.0.0.1 localhost\n"+nodeIP+" node\n")
	harness.WriteFile(t, dir, "etc/ssl/certs/ca-certificates.crt", string(PublicCA().Certificate))

	log, err := os.Create(filepath.Join(harness.TempDir(t), "log"))
	testkit.Check(t, err)
	defer log.Close()
	supervisor := exec.Command(n.sandbox, "supervise", dir)
	supervisor.Stdout, supervisor.Stderr = log, log
	// In a group of its own, it survives the Ctrl-C that ends the tests.
	supervisor.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	lifeline, err := supervisor.StdinPipe()
	testkit.Check(t, err)
	testkit.Check(t, supervisor.Start())
	t.Cleanup(func() {
		if err := errors.Join(lifeline.Close(), supervisor.Wait()); err != nil {
			t.Errorf("the node's sandbox: %v\n%s", err, harness.ReadFile(t, log.Name()))
		}
	})
	harness.Eventually(t, "the node's namespaces", func() error {
		if complaint := harness.ReadFile(t, log.Name()); complaint != "" {
			t.Fatal(complaint)
		}
		_, missing := os.Stat(filepath.Join(dir, "ready"))
		pid, _ := os.ReadFile(filepath.Join(dir, "pid"))
		n.pid, err = strconv.Atoi(string(pid))
		return errors.Join(missing, err)
	})
}

// Inside returns the command as a program of the node itself, outside any pod.
// It sees the machine's files, and the node's network.
func (n *Node) Inside(c harness.Command) harness.Command {
	inside := c.Under(harness.Command{Path: n.sandbox, Args: []string{"enter", n.dir}})
	inside.Name = filepath.Base(c.Path)
	return inside
}

// Path leads from the test to a file as the node sees it.
func (n *Node) Path(path string) string { return fmt.Sprintf("/proc/%d/root%s", n.pid, path) }
