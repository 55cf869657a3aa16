package root

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/zclconf/go-cty/cty"
	ctyjson "github.com/zclconf/go-cty/cty/json"
)

// backends returns the backend that the last init saved, and the one that the root and -backend-config describe.
// OpenTofu goes on with the first, or refuses to start, until a flag tells it to change to the second.
func (r *reader) backends() (blocks []Block) {
	if r.value("backend") == "false" {
		return nil
	}
	var state struct {
		Backend struct {
			Type   string
			Config ctyjson.SimpleJSONValue
		}
	}
	savedIn := r.dataFile("terraform.tfstate")
	_ = json.Unmarshal(r.read(disk{}, savedIn), &state) // Before the first init there is none.
	if saved := state.Backend; slices.Contains(r.types, saved.Type) && r.value("reconfigure") != "true" {
		place := savedIn + " (which the last init saved, and `init -reconfigure` replaces)"
		blocks = []Block{{Backend, saved.Type, place, flatten(saved.Config.Value)}}
		if r.value("migrate-state")+r.value("force-copy")+r.value("backend-config") == "" {
			return blocks
		}
	}
	written := r.top.byName[Backend]
	if written == nil || written.Type != Backend || !slices.Contains(r.types, written.Labels[0]) {
		return blocks
	}
	given, place := written.values(), written.place
	for _, f := range r.flags {
		if f.name != "backend-config" {
			continue
		}
		place = written.place + " (with -backend-config)"
		if name, text, isPair := strings.Cut(f.value, "="); isPair {
			given[name] = cty.StringVal(text)
		} else {
			maps.Copy(given, members(parse(r.read(disk{}, r.path(f.value)), f.value), written.evaluate))
		}
	}
	return append(blocks, Block{Backend, written.Labels[0], place, flatten(cty.ObjectVal(given))})
}
