// Package harness runs real programs on loopback for the end-to-end tests. A
// function that takes a testing.TB fails that test when it cannot do its job,
// and what it starts or creates ends with that test.
package harness

import (
	"fmt"
	"os"
	"testing"
)

// sharedDir holds programs that any uid may run, for all tests of a package.
var sharedDir string

// Main runs a package's tests. Call it from TestMain.
func Main(m *testing.M) {
	dir, err := newOpenDir()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	sharedDir = dir
	defer os.RemoveAll(dir)
	m.Run()
}
