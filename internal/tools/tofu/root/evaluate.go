package root

import (
	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/typeexpr"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
)

// maxText keeps locals that double each other from filling the memory.
const maxText = 64 << 10

// literal evaluates an expression that may refer to nothing. An absent one is null.
func literal(expression hcl.Expression) cty.Value {
	if expression == nil {
		return cty.NilVal
	}
	value, _ := expression.Value(nil)
	return value
}

// evaluate works out only the variables and locals that an expression refers to. Whatever else it needs,
// such as a function or a resource, is an error for HCL, which makes that part of the value unknown.
func (m *module) evaluate(expression hcl.Expression) cty.Value {
	used := map[string]values{"var": {}, "local": {}, "path": {}}
	for _, reference := range expression.Variables() {
		if kind := reference.RootName(); used[kind] != nil && len(reference) > 1 {
			step, _ := reference[1].(hcl.TraverseAttr)
			used[kind][step.Name] = m.lookUp(kind, step.Name)
		}
	}
	scope := values{}
	for kind, members := range used {
		scope[kind] = cty.ObjectVal(members)
	}
	value, _ := expression.Value(&hcl.EvalContext{Variables: scope})
	return value
}

func (m *module) lookUp(kind, name string) cty.Value {
	key := kind + name
	if value, seen := m.known[key]; seen {
		return value
	}
	value := cty.DynamicVal
	m.known[key] = value // A circle of references ends here.
	local := m.byName["locals"].expression(name)
	switch {
	case kind == "path":
		value = cty.StringVal(".") // It leads to a root's own kubeconfig, whose exact path does not matter.
	case kind == "local" && local != nil:
		value = m.evaluate(local)
	case kind == "var" && m == m.top && m.Name != "test": // A module's caller, or a test, can give any value.
		value = m.variable(name)
	}
	if value.Type() != cty.String || len(flatten(value)[""]) <= maxText {
		m.known[key] = value
	}
	return m.known[key]
}

// variable is unknown wherever OpenTofu would do more than convert what it is given to the declared type: for the
// types any and optional, for a list or an object given as text, and for a null that nullable may replace.
func (m *module) variable(name string) cty.Value {
	declared, value := m.byName["variable."+name], m.inputs()[name]
	if declared == nil || value == cty.NilVal || value.IsNull() && declared.expression("nullable") != nil {
		return cty.DynamicVal
	}
	// An ephemeral variable is given again at the apply, and the plan shows only its default.
	if m.savedPlan != "" && declared.expression("ephemeral") != nil {
		return cty.DynamicVal
	}
	if declared.expression("type") == nil {
		return value
	}
	wanted, problems := typeexpr.Type(declared.expression("type"))
	value, err := convert.Convert(value, wanted)
	if err != nil || problems.HasErrors() {
		return cty.DynamicVal
	}
	return value
}
