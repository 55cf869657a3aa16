package root

import (
	"encoding/json"
	"maps"
	"os/exec"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/typeexpr"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	ctyjson "github.com/zclconf/go-cty/cty/json"
)

// allOthers, as the name of an input, stands for each variable that has none of its own.
const allOthers = ""

// readInputs returns the values that a call gives the root's variables. Each source beats those before it.
func (r *reader) readInputs() values {
	if r.savedPlan != "" {
		return r.showPlan()
	}
	given := values{}
	addText := func(name, text string) {
		given[name] = cty.StringVal(text)
		if declared := r.top.byName["variable."+name].expression("type"); declared != nil {
			// OpenTofu reads the text as HCL for a list, an object and the type any.
			if wanted, _ := typeexpr.Type(declared); !wanted.IsPrimitiveType() {
				expression, _ := hclsyntax.ParseExpression([]byte(text), "", hcl.InitialPos)
				given[name] = literal(expression)
			}
		}
	}
	for variable, text := range r.environment {
		if name, found := strings.CutPrefix(variable, "TF_VAR_"); found {
			addText(name, text)
		}
	}
	addFile := func(path string) {
		content := r.read(disk{}, path)
		if content == nil {
			given = values{allOthers: cty.DynamicVal} // A pipe may give any variable any value.
		}
		maps.Copy(given, members(parse(content, path), literal))
	}
	for _, pattern := range []string{`^terraform\.tfvars`, `\.auto\.tfvars`} {
		for _, path := range list(disk{}, r.Folder, pattern) {
			addFile(path)
		}
	}
	for _, f := range r.flags {
		switch f.name {
		case "var":
			name, text, _ := strings.Cut(f.value, "=")
			addText(name, text)
		case "var-file":
			addFile(r.path(f.value))
		}
	}
	return given
}

// showPlan returns the values with which a saved plan was made, since those are what its apply uses. Only
// OpenTofu can read them, because their format is private and the plan may be encrypted.
func (r *reader) showPlan() values {
	r.deadline.Stop()
	defer r.deadline.Reset(maxEvaluation)
	show := exec.Command(r.program, "-chdir="+r.Folder, "show", "-json", r.savedPlan)
	show.Env = r.environment.List()
	var plan struct {
		Variables map[string]struct{ Value ctyjson.SimpleJSONValue }
	}
	output, _ := show.Output() // If it fails, no variable is known.
	_ = json.Unmarshal(output, &plan)
	planned := values{allOthers: cty.DynamicVal}
	for name, variable := range plan.Variables {
		planned[name] = variable.Value.Value
	}
	return planned
}
