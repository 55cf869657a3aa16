package tools

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/files"
)

// A script under `run` may call OpenTofu in any folder and with any flags, and
// KUBE_CONFIG_PATH could then move a state that nobody has looked at. So the
// script finds the wrapper first on its PATH, as a guard: it checks the root of
// each call, and changes no variable, since the script may have set its own.

// guardVariable holds a guard, and tells the wrapper to act as one.
const guardVariable = "_TOKENBROKER_GUARD"

// A guard is what `run` knew when it set the variables.
type guard struct {
	Targets    []string
	Kubeconfig string
	// Replaced is the KUBE_CONFIG_PATH that the user had.
	Replaced string
}

// addGuard stands in for each name of OpenTofu that is on PATH, unless the wrapper already does.
func (p plan) addGuard(environment Environment) error {
	if len(withContext(p.chosen)) == 0 || p.call.owner != "" || p.call.isOpenTofu {
		return nil
	}
	var names []string
	for _, name := range files.WrapperNames {
		if path, err := exec.LookPath(name); err == nil && !isWrapper(path, p.Plugin.Command) {
			names = append(names, name)
		}
	}
	if len(names) > 0 {
		folder, err := p.storeFolder("guard", []byte(p.Plugin.Command+"\n"+strings.Join(names, "\n")))
		if err != nil {
			return err
		}
		for _, name := range names {
			if err := os.Symlink(p.Plugin.Command, filepath.Join(folder, name)); err != nil && !errors.Is(err, fs.ErrExist) {
				return err
			}
		}
		environment["PATH"] = folder + string(os.PathListSeparator) + environment["PATH"]
	} else if environment[guardVariable] == "" {
		return nil
	}
	description, err := json.Marshal(guard{p.Targets, p.kubeconfig, p.Inherited["KUBE_CONFIG_PATH"]})
	environment[guardVariable] = string(description)
	return err
}

// checkAsGuard stops a call whose root the kubeconfig would lead astray.
func (r Request) checkAsGuard(ctx context.Context) error {
	var g guard
	if err := json.Unmarshal([]byte(r.Inherited[guardVariable]), &g); err != nil {
		return err
	}
	r.Targets = g.Targets
	p, err := r.newPlan(ctx)
	if err != nil {
		return nil // Without the broker, the kubeconfig leads nowhere.
	}
	described := p.describe(r.Inherited)
	p.kubeconfig, p.Inherited = g.Kubeconfig, Environment{"KUBE_CONFIG_PATH": g.Replaced}
	var findings []Finding
	for _, target := range withContext(p.chosen) {
		findings = append(findings, p.checkBlocks(target, "", described)...)
	}
	return r.heed(findings)
}

// storeFolder returns a private folder that is named after its future content.
func (r Request) storeFolder(kind string, content []byte) (string, error) {
	stored, err := r.Dir.Store(kind, content)
	if err != nil {
		return "", err
	}
	return stored + ".d", files.MakePrivateDir(stored + ".d")
}
