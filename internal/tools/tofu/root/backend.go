package root

import (
	"encoding/json"
	"maps"
	"strings"

	"github.com/zclconf/go-cty/cty"
)

// backends returns the backend that the call will use, which the block, the last
// init and -backend-config each have a part in. A migration uses the old one too.
func (r *reader) backends(written *block) (blocks []Block) {
	c := r.command
	var state struct {
		Backend struct {
			Type   string
			Config json.RawMessage
		}
	}
	savedIn := c.dataFile("terraform.tfstate")
	_ = json.Unmarshal(r.read(disk{}, savedIn), &state) // Before the first init there is none.
	saved := members(parse(state.Backend.Config, ".json"), literal)
	migrates := c.value("migrate-state") == "true" || c.value("force-copy") == "true"
	if migrates {
		blocks = append(blocks, Block{Backend, state.Backend.Type, savedIn, arguments(saved)})
	}
	if written == nil || written.Type != Backend || !r.wanted[written.Labels[0]] {
		return blocks
	}
	values, place := written.members(), written.place
	// With -backend-config, init starts again from the block.
	startsAgain := migrates || c.value("reconfigure") == "true" || c.value("backend-config") != ""
	if state.Backend.Type == written.Labels[0] && !startsAgain {
		for name, value := range saved {
			if _, inBlock := values[name]; !inBlock && flatten(value).Has("") {
				values[name] = value
				place = written.place + " (with what the last init saved, which `init -reconfigure` forgets)"
			}
		}
	}
	for _, f := range c.flags {
		if f.name != "backend-config" {
			continue
		}
		place = written.place + " (with -backend-config)"
		if name, value, isPair := strings.Cut(f.value, "="); isPair {
			// OpenTofu reads a list as HCL, and a string as it stands.
			values[name] = cty.StringVal(strings.Trim(value, `["]`))
		} else {
			maps.Copy(values, members(parse(r.read(disk{}, c.path(f.value)), f.value), written.module.evaluate))
		}
	}
	return append(blocks, Block{Backend, written.Labels[0], place, arguments(values)})
}
