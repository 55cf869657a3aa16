package tools

import (
	"encoding/base64"
	"os"
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/providers"
)

// HasContext reports whether a target belongs in a kubeconfig.
func HasContext(target client.Target) bool {
	return providers.Infer(target.Provider).HasContext(target.URL)
}

// A Plugin is the command line of tokenbroker, without its subcommand.
type Plugin struct {
	Command string
	Flags   []string
}

// SocketPlugin asks the broker in dir, whatever settings its caller has.
func SocketPlugin(command, dir string) Plugin {
	return Plugin{Command: command, Flags: []string{"--dir", dir, "--socket-only"}}
}

// deadEnd is the context of a broker without a Kubernetes target. Given no
// context, the OpenTofu providers silently act as the pod's ServiceAccount.
// Given this one, the plugin fails with "unknown target" before any request.
var deadEnd = client.Target{Name: "no-kubernetes-target", URL: "https://no-kubernetes-target.invalid"}

type kubeconfig struct {
	APIVersion     string      `yaml:"apiVersion"`
	Kind           string      `yaml:"kind"`
	CurrentContext string      `yaml:"current-context"`
	Clusters       []kubeEntry `yaml:"clusters"`
	Users          []kubeEntry `yaml:"users"`
	Contexts       []kubeEntry `yaml:"contexts"`
}

// A kubeEntry is an item of one of the three lists, and has that list's field set.
type kubeEntry struct {
	Name    string              `yaml:"name"`
	Cluster map[string]string   `yaml:"cluster,omitempty"`
	User    map[string]kubeExec `yaml:"user,omitempty"`
	Context map[string]string   `yaml:"context,omitempty"`
}

type kubeExec struct {
	APIVersion      string   `yaml:"apiVersion"`
	Command         string   `yaml:"command"`
	Args            []string `yaml:"args"`
	InteractiveMode string   `yaml:"interactiveMode"`
}

// Kubeconfig has a context for each Kubernetes target, and no secret. The current
// context is the target that is named after its provider, or else the first.
// readCA reads a target's CAFile.
func Kubeconfig(targets []client.Target, plugin Plugin, readCA func(path string) ([]byte, error)) ([]byte, error) {
	if targets = withContext(targets); len(targets) == 0 {
		targets = []client.Target{deadEnd}
	}
	file := kubeconfig{APIVersion: "v1", Kind: "Config", CurrentContext: targets[0].Name}
	for _, t := range targets {
		if t.Name == t.Provider {
			file.CurrentContext = t.Name
		}
		cluster := map[string]string{"server": t.URL}
		if t.CAFile != "" {
			ca, err := readCA(t.CAFile)
			if err != nil {
				return nil, err
			}
			cluster["certificate-authority-data"] = base64.StdEncoding.EncodeToString(ca)
		}
		exec := kubeExec{versionV1, plugin.Command, append([]string{"exec-credential", t.Name}, plugin.Flags...), "Never"}
		file.Clusters = append(file.Clusters, kubeEntry{Name: t.Name, Cluster: cluster})
		file.Users = append(file.Users, kubeEntry{Name: t.Name, User: map[string]kubeExec{"exec": exec}})
		file.Contexts = append(file.Contexts, kubeEntry{Name: t.Name, Context: map[string]string{"cluster": t.Name, "user": t.Name}})
	}
	return yaml.Dump(file)
}

func withContext(targets []client.Target) []client.Target {
	return slices.DeleteFunc(slices.Clone(targets), func(t client.Target) bool { return !HasContext(t) })
}

// hasCurrentContext reports whether the file is a kubeconfig that picks a context.
func hasCurrentContext(path string) bool {
	var file struct {
		CurrentContext string `yaml:"current-context"`
	}
	content, err := os.ReadFile(path)
	return err == nil && yaml.Unmarshal(content, &file) == nil && file.CurrentContext != ""
}
