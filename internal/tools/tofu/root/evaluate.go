package root

import (
	"cmp"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/typeexpr"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
	"github.com/zclconf/go-cty/cty/function"
	"github.com/zclconf/go-cty/cty/function/stdlib"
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
	// pathexpand is how roots name a kubeconfig. It only matters that such a path is not empty, so the ~ can stay.
	functions := map[string]function.Function{"pathexpand": stdlib.MakeToFunc(cty.String)}
	value, _ := expression.Value(&hcl.EvalContext{Variables: scope, Functions: functions})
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
	case kind == "var" && m.Name != "test": // A test can give any value.
		value = m.variable(name)
	}
	if value.Type() != cty.String || len(flatten(value)[""]) <= maxText {
		m.known[key] = value
	}
	return m.known[key]
}

// variable is known in a called module only if every caller gives it the same value. That way each module
// is evaluated once, however many paths lead to it.
func (m *module) variable(name string) (value cty.Value) {
	declared := m.byName["variable."+name]
	// An ephemeral variable is given again at the apply, and the plan shows only its default.
	if declared == nil || m.savedPlan != "" && declared.expression("ephemeral") != nil {
		return cty.DynamicVal
	}
	fallback := cmp.Or(literal(declared.expression("default")), cty.DynamicVal)
	if m == m.top {
		inputs := m.inputs()
		value = cmp.Or(inputs[name], inputs[allOthers], fallback)
	}
	for _, call := range m.callers {
		given := fallback
		if argument := call.expression(name); argument != nil {
			given = call.evaluate(argument)
		}
		if value = cmp.Or(value, given); !value.RawEquals(given) {
			return cty.DynamicVal
		}
	}
	if value.IsNull() && declared.constant("nullable")[""] == "false" {
		value = fallback
	}
	if kind := declared.expression("type"); kind != nil {
		wanted, defaults, _ := typeexpr.TypeConstraintWithDefaults(kind)
		if defaults != nil {
			value = defaults.Apply(value)
		}
		value, _ = convert.Convert(value, wanted) // It gives no value where OpenTofu would refuse to start.
	}
	return cmp.Or(value, cty.DynamicVal)
}
