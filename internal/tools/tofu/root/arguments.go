package root

import (
	"maps"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// Arguments are those of a block that are not null, as text. A nested one has a name like "kubernetes.host",
// and a list reads as its item, or as Computed if it has several. A nested block and an object read alike,
// since JSON cannot tell them apart and providers have changed from one to the other.
type Arguments map[string]string

// Computed is the value of an argument that only OpenTofu can work out.
const Computed = "\x00computed"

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

// flatten returns a value under the empty name, and the members of an object under theirs.
func flatten(value cty.Value) Arguments {
	a := Arguments{}
	a.add("", value)
	return a
}

func (a Arguments) add(name string, value cty.Value) {
	switch kind := value.Type(); {
	case value.IsNull():
	case !value.IsKnown() || kind == cty.Number: // No number is an address, and printing one can take hours.
		a[name] = Computed
	case kind == cty.String:
		a[name] = value.AsString()
	case kind == cty.Bool:
		a[name] = strconv.FormatBool(value.True())
	case kind.IsObjectType() || kind.IsMapType():
		a[name] = name // So Has finds a nested block even if it is empty.
		for key, member := range value.AsValueMap() {
			a.add(strings.TrimPrefix(name+"."+key, "."), member)
		}
	default:
		for _, item := range value.AsValueSlice() {
			a.add(name, item)
		}
		if value.LengthInt() > 1 {
			a[name] = Computed
		}
	}
}

// values are evaluated arguments or variables, by name.
type values map[string]cty.Value

// members evaluates the arguments and the nested blocks of a body.
func members(body hcl.Body, evaluate func(hcl.Expression) cty.Value) values {
	all := values{}
	attributes, _ := body.JustAttributes()
	for name, attribute := range attributes {
		all[name] = evaluate(attribute.Expr)
	}
	if native, ok := body.(*hclsyntax.Body); ok {
		for _, b := range native.Blocks {
			if b.Type == "dynamic" && len(b.Labels) == 1 {
				all[b.Labels[0]] = cty.DynamicVal
			} else {
				all[b.Type] = cty.ObjectVal(members(b.Body, evaluate))
			}
		}
	}
	return all
}

// values lets an override replace each argument, and each nested block whole.
func (b *block) values() values {
	all := values{}
	for _, body := range b.bodies {
		maps.Copy(all, members(body, b.evaluate))
	}
	return all
}
