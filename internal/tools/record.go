package tools

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/tools/variables"
	"github.com/tokenbroker/tokenbroker/providers"
)

// recordVariable holds a record.
const recordVariable = "_TOKENBROKER_RECORD"

// A record tells the wrapper what `run` or `env` has set up. With it the wrapper needs no settings
// and no long-lived secret, and it can tell our variables from those that a script has set since.
type record struct {
	Dir        files.Dir
	Kubeconfig string
	// ReplacedOwn means that the user had a KUBE_CONFIG_PATH of their own.
	ReplacedOwn bool
	// Digests are of the values that we gave the variables for an address or a token.
	Digests map[string]string
	// TargetsFile holds targets, which can be too many for a variable.
	TargetsFile string
	targets     []client.Target
}

// readRecord returns false if the environment has none, or if its file is gone.
func readRecord(environment variables.Environment) (rec record, found bool) {
	_ = json.Unmarshal([]byte(environment[recordVariable]), &rec)
	content, _ := os.ReadFile(rec.TargetsFile)
	return rec, json.Unmarshal(content, &rec.targets) == nil
}

func (rec *record) String() string {
	encoded, _ := json.Marshal(rec)
	return string(encoded)
}

func (rec *record) access(t client.Target, token string, environment variables.Environment) providers.Access {
	return providers.Access{Target: t, Token: token, KubeconfigFile: rec.Kubeconfig, Environment: environment}
}

func digest(value string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(value))) }

// remember notes the variables that we put on top of the inherited ones. The targets of an earlier
// `env` are still in use, unless one of the same provider has taken over their variables.
func (rec *record) remember(inherited, set variables.Environment) {
	// A kubeconfig that calls our plugin is not the user's own.
	theirs, _ := os.ReadFile(inherited["KUBE_CONFIG_PATH"])
	rec.ReplacedOwn = inherited["KUBE_CONFIG_PATH"] != "" && !strings.Contains(string(theirs), "exec-credential")
	rec.Digests = map[string]string{}
	for _, t := range rec.targets {
		for _, block := range providers.Get(t.Provider).Blocks {
			for _, name := range []string{block.AddressVariable, block.TokenVariable} {
				rec.Digests[name] = digest(inherited.With(set)[name])
			}
		}
	}
	if earlier, found := readRecord(inherited); found {
		if !hasProvider(rec.targets, providers.ForClusters) {
			rec.Kubeconfig = earlier.Kubeconfig
		}
		rec.ReplacedOwn = rec.ReplacedOwn || earlier.ReplacedOwn
		rec.Digests = variables.Environment(earlier.Digests).With(rec.Digests)
		rec.targets = append(rec.targets, slices.DeleteFunc(earlier.targets, func(t client.Target) bool {
			// The key to another broker's proxy is harmless as it is, and this broker could not replace it.
			return hasProvider(rec.targets, t.Provider) || t.Proxy != "" && earlier.Dir != rec.Dir
		})...)
	}
}

// changedByScript returns the variables that someone else has changed since we set them.
func (rec *record) changedByScript(environment variables.Environment) variables.Environment {
	changed := variables.Environment{}
	for name, ours := range rec.Digests {
		if digest(environment[name]) != ours {
			changed[name] = environment[name]
		}
	}
	return changed
}

// addWrapper puts the wrapper first on PATH, under each name of OpenTofu that is installed, and leaves it the record.
func (r Request) addWrapper(s *SetUp) error {
	var names []string
	for _, name := range files.WrapperNames {
		if _, err := exec.LookPath(name); err == nil {
			names = append(names, name)
		}
	}
	if len(names) == 0 || !variables.MayRun(r.program(), "") {
		return nil
	}
	targets, _ := json.Marshal(s.record.targets)
	links, err := r.Dir.Store("wrapper", fmt.Append(nil, r.Plugin.Command, names))
	if err != nil {
		return err
	}
	links += ".d"
	s.record.TargetsFile, err = r.Dir.Store("targets", targets)
	err = errors.Join(err, files.MakePrivateDir(links))
	for _, name := range names {
		if linkErr := os.Symlink(r.Plugin.Command, filepath.Join(links, name)); !errors.Is(linkErr, fs.ErrExist) {
			err = errors.Join(err, linkErr)
		}
	}
	first := links + string(os.PathListSeparator)
	s.Variables["PATH"] = first + strings.TrimPrefix(r.Inherited["PATH"], first)
	s.Variables[recordVariable] = s.record.String()
	return err
}
