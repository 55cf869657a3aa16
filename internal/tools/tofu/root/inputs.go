package root

import (
	"encoding/json"
	"os/exec"

	"github.com/hashicorp/hcl/v2"
	hcljson "github.com/hashicorp/hcl/v2/json"
	"github.com/zclconf/go-cty/cty"
)

// An input gives values to the root's variables: the name=value of one -var, or a file of them.
type input struct {
	pair string
	file hcl.Attributes
}

// anyName stands for every variable.
const anyName = "*"

// unreadable is an input, such as a pipe, that may give any variable any value.
var unreadable = input{file: hcl.Attributes{anyName: {Expr: hcl.StaticExpr(cty.DynamicVal, hcl.Range{})}}}

// readInputs lists the inputs in the order in which OpenTofu applies them.
func (r *reader) readInputs() (inputs []input) {
	var flags []flag
	for _, name := range list(disk{}, r.command.Folder, "terraform.tfvars") {
		if name == "terraform.tfvars" || name == "terraform.tfvars.json" {
			flags = append(flags, flag{"var-file", name})
		}
	}
	for _, name := range list(disk{}, r.command.Folder, ".auto.tfvars") {
		flags = append(flags, flag{"var-file", name})
	}
	for _, f := range append(flags, r.command.flags...) {
		if f.name == "var" {
			inputs = append(inputs, input{pair: f.value})
		} else if f.name != "var-file" {
			continue
		} else if content := r.read(disk{}, r.command.path(f.value)); content == nil {
			inputs = append(inputs, unreadable)
		} else {
			file, _ := parse(content, f.value).JustAttributes()
			inputs = append(inputs, input{file: file})
		}
	}
	return inputs
}

// showPlan returns the values with which a saved plan was made, since those are what its apply uses. Only
// OpenTofu can read them, because their format is private and the plan may be encrypted.
func (r *reader) showPlan() []input {
	r.deadline.Stop()
	defer r.deadline.Reset(maxEvaluation)
	show := exec.Command(r.command.program, "-chdir="+r.command.Folder, "show", "-json", r.savedPlan)
	for name, value := range r.command.environment {
		show.Env = append(show.Env, name+"="+value)
	}
	var plan struct {
		Variables map[string]struct{ Value json.RawMessage }
	}
	if output, err := show.Output(); err != nil || json.Unmarshal(output, &plan) != nil {
		return []input{unreadable}
	}
	file := hcl.Attributes{}
	for name, variable := range plan.Variables {
		expression, _ := hcljson.ParseExpression(variable.Value, "")
		file[name] = &hcl.Attribute{Expr: expression}
	}
	return []input{{file: file}}
}
