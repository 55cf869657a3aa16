//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// The kubelet insists on these settings, which are the whole machine's. It is shown files that hold them.
var kernelSettings = map[string]string{
	"vm/overcommit_memory": "1", "vm/panic_on_oom": "0", "kernel/panic": "10", "kernel/panic_on_oops": "1",
	"kernel/keys/root_maxkeys": "1000000", "kernel/keys/root_maxbytes": "25000000",
}

// becomeInit covers all that the node's programs would change on the host, and then reaps their orphans.
func becomeInit(dir string) error {
	if err := mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""); err != nil {
		return err
	}
	for _, step := range []func(dir string) error{ownCgroups, coverHost, coverKernelSettings} {
		if err := step(dir); err != nil {
			return err
		}
	}
	// The kubelet needs shared mounts. Their peers are the node's alone, since all were made private first.
	if err := mount("", "/", "", syscall.MS_REC|syscall.MS_SHARED, ""); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, "ready"), nil, 0o644); err != nil {
		return err
	}
	return become("tini-static", "--", "sleep", "infinity")
}

// ownCgroups makes the node's cgroups look like the roots of their hierarchies.
func ownCgroups(dir string) error {
	if err := joinCgroups(dir); err != nil {
		return err
	}
	all, err := hierarchies()
	if err != nil {
		return err
	}
	if err := errors.Join(syscall.Unshare(syscall.CLONE_NEWCGROUP), syscall.Unmount(cgroupRoot, syscall.MNT_DETACH)); err != nil {
		return fmt.Errorf("leaving the host's cgroups: %w", err)
	}
	err = mount("tmpfs", cgroupRoot, "tmpfs", 0, "mode=755")
	for _, h := range all {
		err = errors.Join(err, os.Mkdir(h.mountPoint(), 0o755), mount("cgroup", h.mountPoint(), "cgroup", 0, h.controllers))
	}
	return err
}

func coverHost(dir string) error {
	err := errors.Join(mount("proc", "/proc", "proc", 0, ""), mount("tmpfs", "/run", "tmpfs", 0, "mode=755"), syscall.Sethostname([]byte("node")))
	for _, path := range []string{"/var/lib", "/var/log"} {
		err = errors.Join(err, os.MkdirAll(dir+path, 0o755), bind(dir+path, path))
	}
	for _, path := range []string{"/etc/hosts", "/etc/ssl/certs/ca-certificates.crt"} {
		err = errors.Join(err, bind(dir+path, path))
	}
	return err
}

func coverKernelSettings(string) (err error) {
	for name, value := range kernelSettings {
		file := "/run/" + strings.ReplaceAll(name, "/", ".")
		err = errors.Join(err, os.WriteFile(file, []byte(value), 0o644), bind(file, "/proc/sys/"+name))
	}
	return err
}

func bind(source, target string) error { return mount(source, target, "", syscall.MS_BIND, "") }

func mount(source, target, kind string, flags uintptr, options string) error {
	if err := syscall.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mounting %s: %w", target, err)
	}
	return nil
}
