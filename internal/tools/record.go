package tools

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/tools/tofu"
	"github.com/tokenbroker/tokenbroker/providers"
)

// recordVariable names the file in which `run` or `env` has left the wrapper its record.
const recordVariable = "_TOKENBROKER_RECORD"

// readRecord returns false if the environment has none, or if its file is gone.
func (r Request) readRecord(rec *tofu.Record) bool {
	content, _ := os.ReadFile(r.Inherited[recordVariable])
	return json.Unmarshal(content, rec) == nil
}

// addEarlierRecord keeps the targets of an earlier `env`, which are still in use
// unless one of the same provider has taken over their variables.
func (s *SetUp) addEarlierRecord() {
	var earlier tofu.Record
	if s.readRecord(&earlier) && !s.has(providers.ForClusters) {
		s.Kubeconfig = earlier.Kubeconfig
	}
	// A kubeconfig that calls our plugin is not the user's own.
	path := s.Inherited["KUBE_CONFIG_PATH"]
	content, _ := os.ReadFile(path)
	s.ReplacedOwn = earlier.ReplacedOwn || path != "" && !strings.Contains(string(content), "exec-credential")
	stillUsed := slices.DeleteFunc(earlier.Chosen, func(t client.Target) bool {
		// This broker could not renew another's key or token file, which are harmless as they are.
		return s.has(t.Provider) || earlier.BrokerDir != s.Dir && (t.Proxy != "" || providers.FeedsAWS(t))
	})
	s.Chosen = append(s.Chosen, stillUsed...)
}

// addWrapper puts the wrapper first on PATH, under each name of OpenTofu that is installed, and leaves it the record.
func (s *SetUp) addWrapper() error {
	var names []string
	for _, name := range files.WrapperNames {
		if _, err := exec.LookPath(name); err == nil {
			names = append(names, name)
		}
	}
	if len(names) == 0 || !s.mayRun("") {
		return nil
	}
	links, err := s.Dir.Store("wrapper", fmt.Append(nil, s.Plugin.Command, names))
	if err != nil {
		return err
	}
	links += ".d"
	record, _ := json.Marshal(s.Record)
	s.Variables[recordVariable], err = s.Dir.Store("record", record)
	err = errors.Join(err, files.MakePrivateDir(links))
	for _, name := range names {
		if linkErr := os.Symlink(s.Plugin.Command, filepath.Join(links, name)); !errors.Is(linkErr, fs.ErrExist) {
			err = errors.Join(err, linkErr)
		}
	}
	s.Variables["PATH"] = links + ":" + strings.TrimPrefix(s.Inherited["PATH"], links+":")
	maps.Copy(s.Variables, s.marks)
	return err
}
