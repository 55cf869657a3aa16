package main

import (
	"errors"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

type worldKey struct{}

// Each script has its own issuer, with the clients kubernetes, argocd and forgejo.
// The settings for it are in the environment, and the broker's folder is $DIR.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata/scripts",
		Setup: func(env *testscript.Env) error {
			w := testkit.NewWorld(t)
			env.Values[worldKey{}] = w
			env.Vars = append(env.Vars, w.Environ()...)
			env.Vars = append(env.Vars, "PATH="+filepath.Dir(binary)+":/usr/bin:/bin", "DIR="+w.Dir, "API_TOKEN="+w.APIToken)
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "issuer": issuer, "forget-settings": forgetSettings},
	})
}

// exits CODE PROGRAM ARG... wants a program to fail with that code.
func exits(script *testscript.TestScript, _ bool, args []string) {
	err := script.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || strconv.Itoa(exit.ExitCode()) != args[0] {
		script.Fatalf("got %v, want exit code %s", err, args[0])
	}
}

// issuer revoke | stop | exchanged CLIENT COUNT
func issuer(script *testscript.TestScript, _ bool, args []string) {
	switch w := script.Value(worldKey{}).(*testkit.World); args[0] {
	case "revoke":
		w.Revoke(w.APIToken)
	case "stop":
		w.Close()
	default:
		if n := w.Exchanges(args[1]); strconv.Itoa(n) != args[2] {
			script.Fatalf("%d exchanges", n)
		}
	}
}

// forget-settings leaves only the folder, as a runner has it.
func forgetSettings(script *testscript.TestScript, _ bool, more []string) {
	for _, name := range append(more, "ISSUER_URL", "ISSUER_CA_FILE", "SUBJECT_TOKEN_FILE", "TARGETS") {
		script.Setenv("TOKENBROKER_"+name, "")
	}
}
