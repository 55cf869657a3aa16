package root

import (
	"maps"
	"os"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"

	"github.com/tokenbroker/tokenbroker/providers"
)

// arguments are in the form of providers.Block.Arguments. A nested block and an
// object read alike, since JSON cannot tell them apart and providers have changed from one to the other.
type arguments map[string]string

// nested is the value of a block or an object, whose own arguments have longer names.
const nested = "{}"

func (a arguments) addBody(prefix string, body hcl.Body) {
	attributes, _ := body.JustAttributes() // It complains of nested blocks, and still returns the attributes.
	for name, attribute := range attributes {
		a.add(prefix+name, attribute.Expr)
	}
	native, _ := body.(*hclsyntax.Body)
	if native == nil {
		return
	}
	for _, b := range native.Blocks {
		if b.Type == "dynamic" && len(b.Labels) == 1 {
			a[prefix+b.Labels[0]] = providers.Computed
			continue
		}
		a[prefix+b.Type] = nested
		a.addBody(prefix+b.Type+".", b.Body)
	}
}

func (a arguments) add(name string, expression hcl.Expression) {
	if pairs, problems := hcl.ExprMap(expression); !problems.HasErrors() {
		a[name] = nested
		for _, pair := range pairs {
			key, _ := constant(pair.Key)
			a.add(name+"."+key, pair.Value)
		}
	} else if items, problems := hcl.ExprList(expression); !problems.HasErrors() {
		var values []string
		for _, item := range items {
			a.add(name, item)
			values = append(values, a[name])
		}
		a[name] = strings.Join(values, string(os.PathListSeparator))
	} else if value, set := constant(expression); set {
		a[name] = value
	}
}

// constant is the text of an expression that needs nothing to be worked out.
func constant(expression hcl.Expression) (text string, set bool) {
	// With no context at all, a string in JSON would not be read as a template.
	value, problems := expression.Value(&hcl.EvalContext{})
	if !problems.HasErrors() && value.IsNull() {
		return "", false
	}
	value, err := convert.Convert(value, cty.String)
	if problems.HasErrors() || err != nil || !value.IsKnown() {
		return providers.Computed, true
	}
	return value.AsString(), true
}

// under returns the arguments of a nested block.
func (a arguments) under(block string) arguments {
	inner := arguments{}
	for name, value := range a {
		if name, found := strings.CutPrefix(name, block+"."); found {
			inner[name] = value
		}
	}
	return inner
}

// replace takes other's arguments, and each of its nested blocks whole.
func (a arguments) replace(other arguments) {
	maps.DeleteFunc(a, func(name, _ string) bool {
		outer, _, _ := strings.Cut(name, ".")
		_, replaced := other[outer]
		return replaced
	})
	maps.Copy(a, other)
}
