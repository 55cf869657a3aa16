package root

import (
	"maps"
	"os"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// Arguments are those of a block that are not null, as text. A nested one has a name like "kubernetes.host",
// and a list is joined as PATH is. A nested block and an object read alike, since JSON cannot tell them
// apart and providers have changed from one to the other.
type Arguments map[string]string

// Computed is the value of an argument that only OpenTofu can work out.
const Computed = "\x00computed"

// nested is the value of a block or an object, whose own arguments have longer names.
const nested = "{}"

// First returns the value of the first of the arguments that is neither empty nor false.
func (a Arguments) First(names ...string) string {
	for _, name := range names {
		if a[name] != "" && a[name] != "false" {
			return a[name]
		}
	}
	return ""
}

// Has reports whether one of the arguments is neither empty nor false.
func (a Arguments) Has(names ...string) bool { return a.First(names...) != "" }

// Under returns the arguments of a nested block.
func (a Arguments) Under(block string) Arguments {
	inner := Arguments{}
	for name, value := range a {
		if name, found := strings.CutPrefix(name, block+"."); found {
			inner[name] = value
		}
	}
	return inner
}

// flatten returns the members of an object. Any other value is under the empty name.
func flatten(value cty.Value) Arguments {
	a := Arguments{}
	a.add("", value)
	return a
}

func (a Arguments) add(name string, value cty.Value) {
	switch {
	case value.IsNull():
	case !value.IsKnown() || value.Type() == cty.Number: // No number is an address, and printing one can take hours.
		a[name] = Computed
	case value.Type() == cty.String:
		a[name] = value.AsString()
	case value.Type() == cty.Bool:
		a[name] = map[bool]string{true: "true", false: "false"}[value.True()]
	case value.Type().IsObjectType() || value.Type().IsMapType():
		a[name] = nested
		for key, member := range value.AsValueMap() {
			a.add(strings.TrimPrefix(name+"."+key, "."), member)
		}
	default:
		var items []string
		for _, item := range value.AsValueSlice() {
			a.add(name, item)
			items = append(items, a[name])
		}
		a[name] = strings.Join(items, string(os.PathListSeparator))
	}
}

// members evaluates the arguments and the nested blocks of a body.
func members(body hcl.Body, evaluate func(hcl.Expression) cty.Value) map[string]cty.Value {
	values := map[string]cty.Value{}
	attributes, _ := body.JustAttributes()
	for name, attribute := range attributes {
		values[name] = evaluate(attribute.Expr)
	}
	if native, ok := body.(*hclsyntax.Body); ok {
		for _, b := range native.Blocks {
			if b.Type == "dynamic" && len(b.Labels) == 1 {
				values[b.Labels[0]] = cty.DynamicVal
			} else {
				values[b.Type] = cty.ObjectVal(members(b.Body, evaluate))
			}
		}
	}
	return values
}

// members lets an override replace each argument, and each nested block whole.
func (b *block) members() map[string]cty.Value {
	values := map[string]cty.Value{}
	for _, body := range b.bodies {
		maps.Copy(values, members(body, b.module.evaluate))
	}
	return values
}

func arguments(values map[string]cty.Value) Arguments {
	a := Arguments{}
	for name, value := range values {
		a.add(name, value)
	}
	return a
}
