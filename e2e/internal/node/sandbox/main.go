//go:build linux

// Command sandbox holds the namespaces and cgroups of a test node.
//
//	sandbox supervise DIR     makes them, and removes them and DIR when standard input closes
//	sandbox init DIR          is their first process
//	sandbox enter DIR CMD...  runs a program in them
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
)

func main() {
	// A namespace belongs to a thread, and so does the signal for a parent's death.
	runtime.LockOSThread()
	err := errors.New("usage: sandbox supervise|init|enter DIR")
	if len(os.Args) > 2 {
		switch dir := os.Args[2]; os.Args[1] {
		case "supervise":
			err = supervise(dir)
		case "init":
			err = becomeInit(dir)
		case "enter":
			err = enter(dir, os.Args[3:])
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "sandbox:", err)
		os.Exit(1)
	}
}

// supervise outlives the test, so it cleans up even after one that was killed.
func supervise(dir string) (err error) {
	defer func() { err = errors.Join(err, removeCgroups(dir), os.RemoveAll(dir)) }()
	if err := createCgroups(dir); err != nil {
		return err
	}
	first := exec.Command("/proc/self/exe", "init", dir)
	first.Stdout, first.Stderr = os.Stdout, os.Stderr
	first.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
		Pdeathsig:  syscall.SIGKILL,
	}
	if err := first.Start(); err != nil {
		return fmt.Errorf("making namespaces: %w", err)
	}
	if err := os.WriteFile(filepath.Join(dir, "pid"), []byte(strconv.Itoa(first.Process.Pid)), 0o644); err != nil {
		_ = first.Process.Kill()
		return errors.Join(err, first.Wait())
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		// This ends every process of the node, and the mounts and the network go with them.
		_ = first.Process.Kill()
	}()
	if err := first.Wait(); first.ProcessState.Exited() {
		return err
	}
	return nil
}

func enter(dir string, command []string) error {
	if err := joinCgroups(dir); err != nil {
		return err
	}
	pid, err := os.ReadFile(filepath.Join(dir, "pid"))
	if err != nil {
		return err
	}
	workingDir, err := os.Getwd()
	if err != nil {
		return err
	}
	// nsenter forks, so setpriv is what makes the program end with it.
	return become(append([]string{
		"nsenter", "--target", string(pid), "--mount", "--uts", "--ipc", "--net", "--pid", "--cgroup", "--wdns=" + workingDir,
		"setpriv", "--pdeathsig", "KILL",
	}, command...)...)
}

func become(command ...string) error {
	path, err := exec.LookPath(command[0])
	if err != nil {
		return err
	}
	return syscall.Exec(path, command, os.Environ())
}
