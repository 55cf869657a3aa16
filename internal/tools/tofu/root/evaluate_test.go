package root_test

import (
	"archive/zip"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"

	"github.com/tokenbroker/tokenbroker/internal/testkit"
	"github.com/tokenbroker/tokenbroker/internal/tools/tofu/root"
)

func mainTF(content string) string {
	return "-- main.tf --\n" + strings.ReplaceAll(content, ";", "\n") + "\n"
}

// installed is what init notes of modules, each of which has a key and a folder.
func installed(pairs ...string) string {
	list := `{"Key": "", "Dir": "."}`
	for i := 0; i < len(pairs); i += 2 {
		list += fmt.Sprintf(`, {"Key": %q, "Dir": %q}`, pairs[i], pairs[i+1])
	}
	return "\n-- .terraform/modules/modules.json --\n" + `{"Modules": [` + list + "]}\n"
}

func TestEachSourceOfAVariableBeatsThoseBeforeIt(t *testing.T) {
	files, command, environment := mainTF(`variable "v" { default = "default" };provider "a" { at = var.v }`), "plan", ""
	for _, step := range []struct{ want, file, flags, environment string }{
		{want: "default"},
		{want: "environment", environment: "TF_VAR_v=environment"},
		{want: "tfvars", file: "-- terraform.tfvars --\nv = \"tfvars\""},
		{want: "${json}", file: "-- terraform.tfvars.json --\n{\"v\": \"${json}\"}"},
		{want: "${json}", file: "-- old.terraform.tfvars --\nv = \"ignored\""},
		{want: "a", file: "-- a.auto.tfvars --\nv = \"a\""},
		{want: "generated", file: "-- generated.auto.tfvars.json --\n{\"v\": \"generated\"}"},
		{want: "added", environment: "TF_CLI_ARGS_plan=-var v=added"},
		{want: "x=y", flags: "-var=v=x=y -var vv=other"},
		{want: "file", flags: "-var-file mine", file: "-- mine --\nv = \"file\""},
		{want: "?", flags: "-var-file=/dev/null"}, // It is no ordinary file, like a pipe.
		{want: "last", flags: "--var v=last"},
	} {
		files, command, environment = files+step.file+"\n", command+" "+step.flags, environment+";"+step.environment
		if got := read(t, files, command, environment); got != "provider a map[at:"+step.want+"]" {
			t.Errorf("%+v: got %s", step, got)
		}
	}
}

func TestEvaluation(t *testing.T) {
	const (
		use    = `provider "a" { at = var.v }`
		called = "-- m/main.tf --\nvariable \"v\" { default = \"default\" }\n" + use
		typed  = `variable "v" {;type = object({host = %s, on = bool});};provider "a" { at = var.v.on == true ? var.v.host : "" }`
	)
	for _, c := range []struct{ files, command, want string }{
		{mainTF(`variable "v" {};` + use), "", "?"},
		{mainTF(use), "plan -var v=undeclared", "?"},
		{mainTF(`variable "v" {};locals {;a = {x = "https://${var.v}"};b = local.a["x"];};provider "a" { at = local.b }`), "plan -var v=h", "https://h"},
		{mainTF(`locals {;a = local.b;b = local.a;};provider "a" { at = local.a }`), "", "?"},
		{mainTF(`provider "a" { at = "https://${lower("H")}" }`), "", "?"},
		{mainTF(`provider "a" { at = data.b.c.d ? "x" : "y" }`), "", "?"},
		{mainTF(fmt.Sprintf(typed, "string")) + "-- a.auto.tfvars --\n" + `v = {host = "h", on = "true"}`, "", "h"},
		{mainTF(fmt.Sprintf(typed, "string")), `plan -var v={host="h",on=true}`, "h"},
		{mainTF(fmt.Sprintf(typed, `optional(string, "h")`)) + "-- a.auto.tfvars --\nv = {host = null, on = true}", "", "h"},
		{mainTF(`variable "v" { type = any };` + use), `plan -var v="h"`, "h"},
		{mainTF(`variable "v" { type = any };`+use) + "-- a.auto.tfvars --\nv = \"h\"", "", "h"},
		{mainTF(`variable "v" { type = any };` + use), "plan -var v=https://h", "?"},
		{mainTF(`variable "v" { type = string };` + use), `plan -var v="h"`, `"h"`},
		{mainTF(`variable "v" { type = string };`+use) + "-- a.auto.tfvars --\nv = []", "", "?"},
		{mainTF(`variable "v" {;default = "d";nullable = false;};` + use), "", "d"},
		{mainTF(`variable "v" {;default = "d";nullable = false;};`+use) + "-- a.auto.tfvars --\nv = null", "", "d"},
		{mainTF(`variable "v" { default = "old" };`+use) + "-- override.tf --\nvariable \"v\" { default = \"new\" }", "", "new"},
		{mainTF(`locals { v = "old" };provider "a" { at = local.v }`) + "-- a_override.tf --\nlocals { v = \"new\" }", "", "new"},
		{mainTF(`provider "a" {;at = "x";};`) + "-- override.tf.json --\n" + `{"provider": {"a": {"_": {"at": "escaped"}}}}`, "", "escaped"},
		{mainTF(`variable "v" {};module "m" {;source = "./m";v = "given";}`) + called + installed("m", "m"), "plan -var v=root", "given"},
		{mainTF(`module "m" { source = "./m" }`) + called + installed("m", "m"), "plan -var v=root", "default"},
		{mainTF(`variable "w" {};module "m" { v = var.w }`) + called + installed("m", "m"), "plan -var w=given", "given"},
		{mainTF(`module "m" { v = data.a.b.c }`) + called + installed("m", "m"), "", "?"},
		{mainTF(`module "m" {;_ { v = "escaped" };}`) + called + installed("m", "m"), "", "escaped"},
		{mainTF(`module "m" { v = "x" };module "n" { v = "x" }`) + called + installed("m", "m", "n", "m"), "", "x"},
		{mainTF(`module "m" { v = "x" };module "n" {}`) + called + installed("m", "m", "n", "m"), "", "?"},
		{mainTF(`module "m" { v = var.x };module "n" { v = "x" }`) + called + installed("m", "m", "n", "m"), "", "?"},
		{mainTF(`module "o" { w = "deep" }`) + "-- o/main.tf --\nvariable \"w\" {}\nmodule \"m\" { v = var.w }\n" +
			called + installed("o.m", "m", "o", "o"), "", "deep"},
		{mainTF(`provider "a" {;_ { at = "old" };}`) + "-- override.tf --\nprovider \"a\" { at = \"new\" }", "", "new"},
		{mainTF(`provider "a" {;_ { at = "kept" };}`) + "-- override.tf --\nprovider \"a\" {\n_ {}\n}", "", "kept"},
		{called, "import -config m a.b c", "default"},
		{mainTF(`variable "v" { default = "d" };` + use), "test", "?"},
		{"-- tests/a.tftest.hcl --\nrun \"r\" {\nmodule { source = \"./m\" }\n}\n" + called + installed("test.tests.a.r", "m"), "test", "?"},
		{"-- other/a.tofutest.json --\n" + `{"provider": {"a": {"at": "x"}}}`, "test -test-directory other", "x"},
	} {
		if got := read(t, c.files, c.command, ""); !strings.HasSuffix(got, "at:"+c.want+"]") {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestKeyProviderInAVariable(t *testing.T) {
	for _, settings := range []string{`key_provider "openbao" "k" { at = "x" }`, `{"key_provider": {"openbao": {"k": {"at": "x"}}}}`} {
		if got := read(t, "", "", "TF_ENCRYPTION="+settings); got != "key_provider openbao map[at:x]" {
			t.Errorf("%s: got %s", settings, got)
		}
	}
}

func TestSavedPlanHasItsOwnRootAndValues(t *testing.T) {
	var plan strings.Builder
	archive := zip.NewWriter(&plan)
	for name, content := range map[string]string{
		"tfconfig/m-/main.tf":  "variable \"v\" {}\nmodule \"m\" {\nsource = \"./m\"\nv = var.v\n}",
		"tfconfig/m-m/main.tf": "variable \"v\" {}\nprovider \"a\" { then = var.v }",
	} {
		fmt.Fprint(testkit.Must(archive.Create(name)), content)
	}
	testkit.Check(t, archive.Close())
	files := mainTF(`variable "v" { default = "default" };provider "a" { now = var.v }`)
	shown := "-- plan.json --\n" + `{"variables": {"v": {"value": "planned"}}}` + "\n"
	for more, want := range map[string]string{
		shown + "-- plan --\n" + plan.String(): "then:planned",
		shown + "-- plan --\nencrypted":        "now:planned",
		"-- plan --\nunreadable":               "now:?",
	} {
		if got := read(t, files+more, "apply -auto-approve plan", ""); got != "provider a map["+want+"]" {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	ephemeral := mainTF(`variable "v" { ephemeral = true };provider "a" { at = var.v }`) + shown
	if got := read(t, ephemeral, "apply -var v=given plan", ""); got != "provider a map[at:?]" {
		t.Errorf("an ephemeral variable was taken from the plan: %s", got)
	}
	if got := read(t, files+"-- x --\n", "apply -var-file x -state x", ""); got != "provider a map[now:default]" {
		t.Errorf("the value of a flag was taken for a plan: %s", got)
	}
}

func TestLimits(t *testing.T) {
	const tooDeep = "main.tf nests more than 10000 levels deep"
	doubling := `locals {;a0 = "x";`
	for i := range 60 {
		doubling += fmt.Sprintf(`a%d = "${local.a%d}${local.a%[2]d}";`, i+1, i)
	}
	for files, want := range map[string]string{
		"-- a.tf.json --\n" + strings.Repeat(" ", 5<<20):                       "a.tf.json is larger than 2 MiB",
		mainTF("locals { a = " + strings.Repeat("(", 300_000) + " }"):          tooDeep,
		mainTF("locals { a = " + strings.Repeat(`(")"+`, 20_000) + " }"):       tooDeep,
		mainTF("locals { a = " + strings.Repeat("!", 300_000) + " }"):          tooDeep,
		mainTF("locals { a = " + strings.Repeat(`"${`, 20_000) + " }"):         tooDeep,
		mainTF(strings.Repeat("# (-:;locals {};", 20_000) + `provider "a" {}`): "provider a map[]",
		mainTF("locals { a = [" + strings.Repeat("-1,", 20_000) + "] }"):       "",
		mainTF(strings.Repeat("locals { a = -1 };", 10_001)):                   "",
		mainTF(`resource "a_b" "c" { d = 1e99999999 }`):                        "provider a map[]",
		mainTF(`provider "a" { b = 1e99999999 }`):                              "provider a map[b:?]",
		mainTF(doubling + `};provider "a" { b = local.a60 }`):                  "provider a map[b:?]",
	} {
		if got := read(t, files, "", ""); got != want {
			t.Errorf("%.60q: got %.200s", files, got)
		}
	}
}

func TestParentOfARootBehindALink(t *testing.T) {
	folder := t.TempDir()
	files := "-- a/b/main.tf --\nmodule \"m\" { source = \"../m\" }\n-- a/m/main.tf --\nprovider \"a\" {}" +
		strings.Replace(installed("m", "../m"), ".terraform", "a/b/.terraform", 1)
	testkit.Check(t, txtar.Write(txtar.Parse([]byte(files)), folder))
	testkit.Check(t, os.Symlink("a/b", folder+"/link"))
	if blocks, err := root.Read(root.ParseCommand([]string{"tofu", "-chdir=" + folder + "/link", "plan"}, nil), types); len(blocks) != 1 {
		t.Errorf("got %v, %v", blocks, err)
	}
}

// With a visit for each path, this root would take 2^40 of them.
func TestAModuleIsReadOnceHoweverOftenItIsCalled(t *testing.T) {
	const calls = "variable \"v\" { default = \"x\" }\nmodule \"a\" { v = var.v }\nmodule \"b\" { v = var.v }\n"
	files, modules := "-- main.tf --\n"+calls, []string(nil)
	for i := range 40 {
		parent, folder := strings.Repeat("a.", i), fmt.Sprint(i)
		files += "-- " + folder + "/main.tf --\n" + calls
		modules = append(modules, parent+"a", folder, parent+"b", folder)
	}
	if got := read(t, files+`provider "a" { at = var.v }`+installed(modules...), "", ""); got != "provider a map[at:x]" {
		t.Errorf("got %s", got)
	}
}
