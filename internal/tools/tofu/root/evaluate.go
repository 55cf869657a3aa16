package root

import (
	"cmp"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/typeexpr"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
	"github.com/zclconf/go-cty/cty/function"
)

// maxText keeps locals that double each other from filling the memory.
const maxText = 64 << 10

// pathExpand is how roots name a kubeconfig. It only matters that such a path is not empty, so the ~ can stay.
var pathExpand = function.New(&function.Spec{
	Params: []function.Parameter{{Type: cty.String}},
	Type:   function.StaticReturnType(cty.String),
	Impl:   func(arguments []cty.Value, _ cty.Type) (cty.Value, error) { return arguments[0], nil },
})

// literal evaluates an expression that may refer to nothing. An absent one is null.
func literal(expression hcl.Expression) cty.Value {
	if expression == nil {
		return cty.NullVal(cty.DynamicPseudoType)
	}
	value, _ := expression.Value(nil)
	return value
}

// evaluate works out only the variables and locals that an expression refers to. Whatever else it needs,
// such as a function or a resource, is an error for HCL, which makes that part of the value unknown.
func (m *module) evaluate(expression hcl.Expression) cty.Value {
	scope := map[string]map[string]cty.Value{"var": {}, "local": {}}
	for _, reference := range expression.Variables() {
		if kind := reference.RootName(); scope[kind] != nil && len(reference) > 1 {
			step, _ := reference[1].(hcl.TraverseAttr)
			scope[kind][step.Name] = m.lookUp(kind, step.Name)
		}
	}
	value, _ := expression.Value(&hcl.EvalContext{Variables: map[string]cty.Value{
		"var": cty.ObjectVal(scope["var"]), "local": cty.ObjectVal(scope["local"]),
		"path": cty.ObjectVal(map[string]cty.Value{"module": cty.StringVal(m.folder), "root": cty.StringVal(".")}),
	}, Functions: map[string]function.Function{"pathexpand": pathExpand}})
	return value
}

func (m *module) lookUp(kind, name string) cty.Value {
	if value, seen := m.values[kind+name]; seen {
		return value
	}
	value := cty.DynamicVal
	m.values[kind+name] = value // A circle of references ends here.
	if kind == "var" {
		value = m.variable(name)
	} else if expression := m.byName["locals"].expression(name); expression != nil {
		value = m.evaluate(expression)
	}
	if value.Type() != cty.String || len(flatten(value)[""]) <= maxText {
		m.values[kind+name] = value
	}
	return m.values[kind+name]
}

// variable is known in a called module only if every caller gives it the same value. That way each module
// is evaluated once, however many paths lead to it.
func (m *module) variable(name string) cty.Value {
	declared := m.byName["variable."+name]
	// A test can give any variable another value.
	if declared == nil || m.command.Name == "test" {
		return cty.DynamicVal
	}
	wanted, defaults, fallback := cty.DynamicPseudoType, (*typeexpr.Defaults)(nil), cty.DynamicVal
	isText := true
	if expression := declared.expression("type"); expression != nil {
		wanted, defaults, _ = typeexpr.TypeConstraintWithDefaults(expression)
		isText = wanted.IsPrimitiveType()
	}
	if expression := declared.expression("default"); expression != nil {
		fallback = literal(expression)
	}
	value := fallback
	if m == m.modules[0] {
		inputs := m.inputs
		// An ephemeral variable is given again at the apply, and the plan shows only its default.
		if m.savedPlan != "" && declared.constant("ephemeral") != "true" {
			inputs = m.planInputs
		}
		value = m.input(name, inputs(), isText, fallback)
	}
	for i, caller := range m.callers {
		given := fallback
		if expression := caller.expression(name); expression != nil {
			given = caller.module.evaluate(expression)
		}
		if i > 0 && !given.RawEquals(value) {
			return cty.DynamicVal
		}
		value = given
	}
	if value.IsNull() && declared.constant("nullable") == "false" {
		value = fallback
	}
	if defaults != nil {
		value = defaults.Apply(value)
	}
	if value, err := convert.Convert(value, wanted); err == nil {
		return value
	}
	return cty.DynamicVal
}

// input is the value that a call gives a variable of the root. Each source beats those before it.
func (r *reader) input(name string, inputs []input, isText bool, value cty.Value) cty.Value {
	fromText := func(text string) cty.Value {
		if isText {
			return cty.StringVal(text)
		}
		expression, _ := hclsyntax.ParseExpression([]byte(text), "", hcl.InitialPos)
		return literal(expression)
	}
	if text, set := r.command.environment["TF_VAR_"+name]; set {
		value = fromText(text)
	}
	for _, source := range inputs {
		if text, found := strings.CutPrefix(source.pair, name+"="); found {
			value = fromText(text)
		} else if given := cmp.Or(source.file[name], source.file[anyName]); given != nil {
			value = literal(given.Expr)
		}
	}
	return value
}
