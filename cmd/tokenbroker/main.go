// Command tokenbroker trades one long-lived token for short-lived ones, and
// hands those to kubectl, OpenTofu, Argo CD and git.
package main

import (
	"context"
	"io"
	"log"
	"os"
	"path/filepath"
	"slices"

	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/process"
)

func main() {
	// net/http quotes a server's stray bytes to the standard logger, and they may echo a secret.
	log.SetOutput(io.Discard)
	if err := process.Harden(); err != nil {
		warn("cannot protect this process from inspection: " + err.Error())
	}
	if name := filepath.Base(os.Args[0]); slices.Contains(files.WrapperNames, name) {
		os.Exit(report(wrap(context.Background(), name, os.Args[1:])))
	}
	os.Exit(report(newRootCommand().Execute()))
}
