package root_test

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"

	"github.com/tokenbroker/tokenbroker/internal/testkit"
	"github.com/tokenbroker/tokenbroker/internal/tools/tofu/root"
	"github.com/tokenbroker/tokenbroker/internal/tools/variables"
)

const saved = `
-- .terraform/terraform.tfstate --
{"backend": {"type": "kubernetes", "config": {"config_path": null, "config_paths": ["old"], "exec": [], "secret_suffix": "a"}}}
-- main.tf --
terraform {
  backend "kubernetes" { secret_suffix = "a" }
}
-- backend.hcl --
host = "file"
`

func TestRead(t *testing.T) {
	for name, c := range map[string]struct {
		files string
		// command follows `tofu`, and is plan if it is empty.
		command, environment string
		want                 string
	}{
		"values": {files: `
-- main.tf --
provider "a" {
  text   = "x"
  flag   = true
  list   = ["p", "q"]
  absent = null
  later  = var.x
  inner { host = "h" }
  object = { host = "h", "key" = file("k") }
  dynamic "exec" {}
}`, want: "provider a map[exec:? flag:true inner:inner inner.host:h later:? list:? object:object object.host:h object.key:? text:x]"},

		"JSON": {files: `
-- main.tf.json --
{"provider": {"helm": [{"kubernetes": [{"config_paths": ["a"], "host": "${var.x}"}]}]},
 "terraform": {"backend": {"kubernetes": {"in_cluster_config": true}}}}`,
			want: "backend kubernetes map[in_cluster_config:true]; provider helm map[kubernetes:kubernetes kubernetes.config_paths:a kubernetes.host:?]"},

		"a resource's alias is no part of its name": {files: `
-- main.tf --
resource "a_b" "c" {
  provider = a.other
  alias    = "x"
}
-- override.tf --
resource "a_b" "c" { alias = "y" }`},

		"as saved on Windows": {files: "-- main.tf --\n\ufeffprovider \"a\" {\r\n  host = \"h\"\r\n}\r\n", want: "provider a map[host:h]"},

		"files that OpenTofu ignores or refuses": {files: `
-- main.tf --
provider "hidden" {}
-- main.tofu --
provider "a" {}
-- .dot.tf --
provider "dot" {}
-- backup.tf~ --
provider "backup" {}
-- folder.tf/main.tf --
provider "below" {}
-- broken.tf --
provider "broken" "a" {`, want: "provider a map[]"},

		"overrides": {files: `
-- backend_override.tf --
terraform {
  backend "kubernetes" { in_cluster_config = true }
}
provider "a" {
  inner { token = "new" }
}
-- main.tf --
terraform {
  backend "kubernetes" { config_paths = ["a"] }
}
provider "a" {
  kept = "x"
  inner { host = "old" }
}
provider "a" { alias = "b" }`, want: "backend kubernetes map[in_cluster_config:true]; provider a map[inner:inner inner.token:new kept:x]; provider a map[alias:b]"},

		"another name for a provider, and one that is never configured": {files: `
-- main.tf --
terraform {
  required_providers {
    k8s = { source = "registry.example.com/hashicorp/kubernetes", configuration_aliases = [k8s.a] }
  }
}
provider "k8s" {}
provider "helm" { alias = "b" }
resource "helm_release" "a" {}
resource "vault_mount" "a" { provider = vault.b }`, want: "provider kubernetes map[]; provider helm map[alias:b]; provider helm map[]"},

		"modules": {files: `
-- main.tf --
module "near" { source = "./near" }
module "absent" { source = "example.com/a/b/c" }
-- near/main.tf --
module "far" { source = "git::https://example.com/far.git" }
data "terraform_remote_state" "a" {
  backend = "kubernetes"
  config  = { config_paths = ["a"] }
}
-- data/modules/modules.json --
{"Modules": [{"Key": "near", "Dir": "near"}, {"Key": "near.far", "Dir": "data/far"}, {"Key": "removed", "Dir": "data/removed"}]}
-- data/far/main.tf --
provider "far" {}
resource "terraform_data" "a" {
  provisioner "local-exec" {}
}
-- data/removed/main.tf --
provider "removed" {}`, environment: "TF_DATA_DIR=data",
			want: "provider far map[]; terraform_remote_state with backend kubernetes map[config_paths:a]"},

		"what init saved": {files: saved, want: "backend kubernetes map[config_paths:old secret_suffix:a]"},
		"-reconfigure":    {files: saved, command: "init -reconfigure", want: "backend kubernetes map[secret_suffix:a]"},
		"-migrate-state":  {files: saved, command: "init -migrate-state", want: "backend kubernetes map[config_paths:old secret_suffix:a]; backend kubernetes map[secret_suffix:a]"},
		"-backend-config beside what init saved": {files: saved, command: "init -backend-config=host=h",
			want: "backend kubernetes map[config_paths:old secret_suffix:a]; backend kubernetes map[host:h secret_suffix:a]"},
		"-backend=false": {files: saved, command: "init -backend=false"},
		"-backend-config": {files: saved, command: `init -reconfigure -backend-config backend.hcl -backend-config=config_paths=["new"] --backend-config=absent.hcl`,
			want: "backend kubernetes map[config_paths:[\"new\"] host:file secret_suffix:a]"},
	} {
		t.Run(name, func(t *testing.T) {
			if got := read(t, c.files, c.command, c.environment); got != c.want {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
		})
	}
}

var types = strings.Fields("a helm kubernetes vault openbao far removed hidden dot backup below broken")

// read describes the blocks of the root in a txtar archive.
func read(t *testing.T, archive, command, environment string) string {
	t.Helper()
	folder := t.TempDir()
	testkit.Check(t, txtar.Write(txtar.Parse([]byte(archive)), folder))
	// The stand-in for OpenTofu shows a saved plan.
	program := filepath.Join(folder, "tofu")
	testkit.Check(t, os.WriteFile(program, []byte("#!/bin/sh\nexec /bin/cat \"${1#-chdir=}/$4.json\"\n"), 0o700))
	words := append([]string{program, "-chdir=" + folder}, strings.Fields(cmp.Or(command, "plan"))...)
	blocks, err := root.Read(root.ParseCommand(words, variables.Parse(strings.Split(environment, ";"))), types)
	if err != nil {
		return strings.TrimPrefix(err.Error(), folder+"/")
	}
	var parts []string
	for _, b := range blocks {
		delete(b.Arguments, "")
		parts = append(parts, strings.ReplaceAll(fmt.Sprint(b.Kind, " ", b.Type, " ", b.Arguments), root.Computed, "?"))
	}
	return strings.Join(parts, "; ")
}

// No file, however odd, may stop a command by crashing it.
func FuzzRead(f *testing.F) {
	for _, seed := range []string{
		`provider "a" { b = { (var.x) = 1, (null) = [[null], {}], 1 = true ? null : 2 } }`, "provider {}\nresource \"a\" {}\nterraform \"x\" {}",
		`provider "a" { b = [for x in [1] : x] }`, `{"provider": {"a": {"b": {"${": null}}}, "data": [], "terraform": {"backend": 1}}`, "[]",
		"variable \"a\" {\ntype = object({b = optional(list(string), 1)})\ndefault = {b = {}}\n}\nprovider \"a\" { b = var.a }",
		"locals { a = local.a }\nprovider \"a\" { b = [local.a, var, local[0]] }", `provider "a" { b = }`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, content string) {
		folder := t.TempDir()
		for _, name := range []string{"a.tf", "a.tf.json", "override.tf"} {
			if err := os.WriteFile(filepath.Join(folder, name), []byte(content), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		blocks, err := root.Read(root.ParseCommand([]string{"tofu", "-chdir=" + folder, "plan"}, nil), types)
		if err != nil && len(blocks) > 0 {
			t.Errorf("got both %v and %v", blocks, err)
		}
	})
}
