package root

import (
	"encoding/json"
	"strings"

	hcljson "github.com/hashicorp/hcl/v2/json"

	"github.com/tokenbroker/tokenbroker/providers"
)

// backends returns the backend that the call will use, which the block, the last
// init and -backend-config each have a part in. A migration uses the old one too.
func backends(written *block, options Options) []providers.Block {
	var blocks []providers.Block
	saved, initialized := savedBackend(options)
	if initialized && options.Migrate {
		blocks = append(blocks, saved)
	}
	if written == nil {
		return blocks
	}
	place := written.place
	// With -backend-config, init starts again from the block.
	if initialized && saved.Type == written.labels[0] && !options.Reconfigure && !options.Migrate && len(options.BackendConfig) == 0 {
		for name, value := range saved.Arguments {
			if _, inBlock := written.arguments[name]; !inBlock {
				written.arguments[name], place = value, written.place+" (with what the last init saved, which `init -reconfigure` forgets)"
			}
		}
	}
	for _, flag := range options.BackendConfig {
		more := arguments{}
		if name, value, isPair := strings.Cut(flag, "="); isPair {
			// OpenTofu reads a list as HCL, and a string as it stands.
			more[name] = strings.Trim(value, `["]`)
		} else {
			more.addBody("", parse(options.path(flag)))
		}
		written.arguments.replace(more)
		place = written.place + " (with -backend-config)"
	}
	return append(blocks, providers.Block{Kind: providers.BackendBlock, Type: written.labels[0], Place: place, Arguments: written.arguments})
}

// savedBackend is the backend as the last init left it.
func savedBackend(options Options) (providers.Block, bool) {
	var state struct {
		Backend struct {
			Type   string
			Config json.RawMessage
		}
	}
	path := options.dataFile("terraform.tfstate")
	if json.Unmarshal(readFile(path), &state) != nil || state.Backend.Type == "" {
		return providers.Block{}, false
	}
	saved := arguments{}
	if file, problems := hcljson.Parse(state.Backend.Config, path); !problems.HasErrors() {
		saved.addBody("", file.Body)
	}
	// An absent nested block is saved as an empty list.
	if saved["exec"] == "" {
		delete(saved, "exec")
	}
	return providers.Block{Kind: providers.BackendBlock, Type: state.Backend.Type, Place: path, Arguments: saved}, true
}
