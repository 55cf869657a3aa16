package tools

import (
	"encoding/base64"
	"maps"
	"os"
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/providers"
)

// HasContext reports whether a target belongs in a kubeconfig.
func HasContext(target client.Target) bool {
	return providers.Get(target.Provider).HasContext(target.URL)
}

// A Plugin is the command line of tokenbroker, without its subcommand.
type Plugin struct {
	Command string
	Flags   []string
	// Variables are settings that a saved kubeconfig has to carry along.
	Variables Environment
}

// SocketPlugin asks the broker in dir, whatever settings its caller has.
func SocketPlugin(command, dir string) Plugin {
	return Plugin{Command: command, Flags: []string{"--dir", dir, "--socket-only"}}
}

// deadEnd is the context of a broker without a Kubernetes target. Given no
// context, the OpenTofu providers silently act as the pod's ServiceAccount.
// Given this one, the plugin fails with "unknown target" before any request.
var deadEnd = client.Target{Name: "no-kubernetes-target", Service: client.Service{Provider: providers.ForClusters().Name, URL: "https://no-kubernetes-target.invalid"}}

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
	Cluster kubeCluster         `yaml:"cluster,omitempty"`
	User    map[string]kubeExec `yaml:"user,omitempty"`
	Context map[string]string   `yaml:"context,omitempty"`
}

type kubeCluster struct {
	Server     string `yaml:"server"`
	CA         string `yaml:"certificate-authority-data,omitempty"`
	CAFile     string `yaml:"certificate-authority,omitempty"`
	ServerName string `yaml:"tls-server-name,omitempty"`
	Proxy      string `yaml:"proxy-url,omitempty"`
}

type kubeExec struct {
	APIVersion      string         `yaml:"apiVersion"`
	Command         string         `yaml:"command"`
	Args            []string       `yaml:"args"`
	Env             []kubeVariable `yaml:"env,omitempty"`
	InteractiveMode string         `yaml:"interactiveMode"`
	// ProvideClusterInfo tells the plugin where its answer would go.
	ProvideClusterInfo bool `yaml:"provideClusterInfo"`
}

type kubeVariable struct{ Name, Value string }

// Kubeconfig has a context for each Kubernetes target, and no secret. readCA reads
// a target's CAFile. If it returns nothing, the kubeconfig refers to the file.
//
// A client certificate comes from the plugin: one in the kubeconfig would turn the plugin off.
func Kubeconfig(targets []client.Target, plugin Plugin, readCA func(path string) ([]byte, error)) ([]byte, error) {
	if targets = withContext(targets); len(targets) == 0 {
		targets = []client.Target{deadEnd}
	}
	var variables []kubeVariable
	for _, name := range slices.Sorted(maps.Keys(plugin.Variables)) {
		variables = append(variables, kubeVariable{name, plugin.Variables[name]})
	}
	file := kubeconfig{APIVersion: "v1", Kind: "Config", CurrentContext: currentContext(targets)}
	for _, t := range targets {
		cluster := kubeCluster{Server: t.URL, CAFile: t.CAFile, ServerName: t.TLSServerName, Proxy: t.HTTPSProxy}
		if t.CAFile != "" {
			ca, err := readCA(t.CAFile)
			if err != nil {
				return nil, err
			}
			if len(ca) > 0 {
				cluster.CA, cluster.CAFile = base64.StdEncoding.EncodeToString(ca), ""
			}
		}
		// Where kubeconfigs are merged, the first entry with a name wins. Under a
		// name like "kubernetes", our context could get another file's cluster.
		name := "tokenbroker:" + t.Name
		context := map[string]string{"cluster": name, "user": name}
		if t.Namespace != "" {
			context["namespace"] = t.Namespace
		}
		exec := kubeExec{versionV1, plugin.Command, append([]string{"exec-credential", t.Name}, plugin.Flags...), variables, "Never", true}
		file.Clusters = append(file.Clusters, kubeEntry{Name: name, Cluster: cluster})
		file.Users = append(file.Users, kubeEntry{Name: name, User: map[string]kubeExec{"exec": exec}})
		file.Contexts = append(file.Contexts, kubeEntry{Name: t.Name, Context: context})
	}
	return yaml.Dump(file)
}

// currentContext is the Kubernetes target that is named after its provider, or else the first.
func currentContext(targets []client.Target) string {
	current := ""
	for _, t := range targets {
		if HasContext(t) && (current == "" || t.Name == t.Provider) {
			current = t.Name
		}
	}
	return current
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
