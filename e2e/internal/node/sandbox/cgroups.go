//go:build linux

package main

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const cgroupRoot = "/sys/fs/cgroup"

// A hierarchy is one tree of cgroups, version 1.
type hierarchy struct {
	// controllers is as in a mount option, such as "cpu,cpuacct" or "name=systemd".
	controllers string
	// own is this process's place in it.
	own string
}

func (h hierarchy) mountPoint() string {
	return filepath.Join(cgroupRoot, strings.TrimPrefix(h.controllers, "name="))
}

func hierarchies() ([]hierarchy, error) {
	table, err := os.ReadFile("/proc/self/cgroup")
	var found []hierarchy
	for line := range strings.Lines(string(table)) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); fields[1] != "" {
			found = append(found, hierarchy{fields[1], fields[2]})
		}
	}
	return found, err
}

// createCgroups makes children of our own cgroups, so that the limits on the
// tests hold for the node too. It lists them in dir.
func createCgroups(dir string) error {
	all, err := hierarchies()
	if err != nil {
		return err
	}
	list, err := os.Create(filepath.Join(dir, "cgroups"))
	if err != nil {
		return err
	}
	defer list.Close()
	for _, h := range all {
		parent := filepath.Join(h.mountPoint(), h.own)
		group := filepath.Join(parent, filepath.Base(dir))
		if err := os.Mkdir(group, 0o755); err != nil {
			return err
		}
		if _, err := list.WriteString(group + "\n"); err != nil {
			return err
		}
		if err := configure(group, strings.Split(h.controllers, ",")); err != nil {
			return err
		}
	}
	return nil
}

func configure(group string, controllers []string) error {
	if slices.Contains(controllers, "cpu") {
		// By default a whole cgroup would get the share of one busy thread outside.
		if err := os.WriteFile(filepath.Join(group, "cpu.shares"), []byte("16384"), 0); err != nil {
			return err
		}
	}
	if !slices.Contains(controllers, "cpuset") {
		return nil
	}
	for _, name := range []string{"cpuset.cpus", "cpuset.mems"} {
		inherited, err := os.ReadFile(filepath.Join(filepath.Dir(group), name))
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(group, name), inherited, 0); err != nil {
			return err
		}
	}
	return nil
}

func eachCgroup(dir string, do func(group string) error) error {
	list, err := os.ReadFile(filepath.Join(dir, "cgroups"))
	for group := range strings.Lines(string(list)) {
		err = errors.Join(err, do(strings.TrimSpace(group)))
	}
	return err
}

func joinCgroups(dir string) error {
	return eachCgroup(dir, func(group string) error {
		// The ID 0 means the writer.
		return os.WriteFile(filepath.Join(group, "cgroup.procs"), []byte("0"), 0)
	})
}

// removeCgroups tries for a while, since a cgroup is busy until its last process is reaped.
func removeCgroups(dir string) error {
	deadline := time.Now().Add(30 * time.Second)
	return eachCgroup(dir, func(group string) error {
		err := removeTree(group)
		for ; err != nil && time.Now().Before(deadline); err = removeTree(group) {
			time.Sleep(50 * time.Millisecond)
		}
		return err
	})
}

func removeTree(group string) error {
	var folders []string
	err := filepath.WalkDir(group, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			folders = append(folders, path)
		}
		return err
	})
	for _, folder := range slices.Backward(folders) {
		err = errors.Join(err, os.Remove(folder))
	}
	return err
}
