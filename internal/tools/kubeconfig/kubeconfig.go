// Package kubeconfig writes the kubeconfig, which holds no secret, and answers as the plugin that it names.
package kubeconfig

import (
	"encoding/base64"
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/tools/variables"
	"github.com/tokenbroker/tokenbroker/providers"
)

// A Plugin is the command line of tokenbroker, without its subcommand.
type Plugin struct {
	Command string
	Flags   []string
	// Variables are settings that a saved kubeconfig has to carry along.
	Variables variables.Environment
	// CAFiles has, by target, the user's own file. The kubeconfig refers to it, and so follows its rotation.
	CAFiles map[string]string
}

// SocketPlugin asks the broker in dir, whatever settings its caller has.
func SocketPlugin(command, dir string) Plugin {
	return Plugin{Command: command, Flags: []string{"--dir", dir, "--socket-only"}}
}

// DeadEnd is the current context when no cluster is. Given no context, the OpenTofu providers
// silently act as the pod's ServiceAccount. Given this one, the plugin fails before any request.
const DeadEnd = "no-kubernetes-target"

// HowToChoose is the cure for a tool that has reached the DeadEnd.
const HowToChoose = "give a target provider kubernetes and a url; of several clusters from a hub, " +
	"choose one with config_context, --context or --target, or list them in the settings"

// Clusters returns the targets that get a context.
func Clusters(targets []client.Target) []client.Target {
	return slices.DeleteFunc(slices.Clone(targets), func(t client.Target) bool {
		return !providers.Get(t.Provider).HasContext(t.URL)
	})
}

// Named returns the target with a name, or else an empty one.
func Named(targets []client.Target, name string) client.Target {
	for _, t := range targets {
		if t.Name == name {
			return t
		}
	}
	return client.Target{}
}

// Current is the only cluster, or the one that is named after its provider, or else the first. One that
// the user has not listed never wins among several, since the hub's next grant would redirect a command.
func Current(clusters []client.Target) string {
	current := DeadEnd
	for _, t := range clusters {
		if (!t.Unlisted || len(clusters) == 1) && (current == DeadEnd || t.Name == t.Provider) {
			current = t.Name
		}
	}
	return current
}

// In these types, a field without a tag has its own name in lower case.
type kubeconfig struct {
	APIVersion     string `yaml:"apiVersion"`
	Kind           string
	CurrentContext string `yaml:"current-context"`
	Clusters       []kubeEntry
	Users          []kubeEntry
	Contexts       []kubeEntry
}

// A kubeEntry is an item of one of the three lists, and has that list's field set.
type kubeEntry struct {
	Name    string
	Cluster kubeCluster         `yaml:"cluster,omitempty"`
	User    map[string]kubeExec `yaml:"user,omitempty"`
	Context map[string]string   `yaml:"context,omitempty"`
}

type kubeCluster struct {
	Server     string
	CA         string `yaml:"certificate-authority-data,omitempty"`
	CAFile     string `yaml:"certificate-authority,omitempty"`
	ServerName string `yaml:"tls-server-name,omitempty"`
	Proxy      string `yaml:"proxy-url,omitempty"`
}

type kubeExec struct {
	APIVersion      string `yaml:"apiVersion"`
	Command         string
	Args            []string
	Env             []kubeVariable `yaml:"env,omitempty"`
	InteractiveMode string         `yaml:"interactiveMode"`
	// ProvideClusterInfo tells the plugin where its answer would go.
	ProvideClusterInfo bool `yaml:"provideClusterInfo"`
}

type kubeVariable struct{ Name, Value string }

// Build has a context for each Kubernetes target, and no secret. readCA reads a target's CAFile.
//
// A client certificate comes from the plugin: one in the kubeconfig would turn the plugin off.
func Build(targets []client.Target, plugin Plugin, readCA func(path string) ([]byte, error)) ([]byte, error) {
	targets = Clusters(targets)
	current := Current(targets)
	if current == DeadEnd {
		targets = append(targets,
			client.Target{Name: DeadEnd, Service: client.Service{URL: "https://" + DeadEnd + ".invalid"}})
	}
	var settings []kubeVariable
	for name, value := range plugin.Variables.Sorted {
		settings = append(settings, kubeVariable{name, value})
	}
	file := kubeconfig{APIVersion: "v1", Kind: "Config", CurrentContext: current}
	for _, t := range targets {
		cluster := kubeCluster{Server: t.URL, ServerName: t.TLSServerName, Proxy: t.HTTPSProxy}
		if own := plugin.CAFiles[t.Name]; own != "" && t.Upstream == "" {
			cluster.CAFile = own
		} else if t.CAFile != "" {
			ca, err := readCA(t.CAFile)
			if err != nil {
				return nil, err
			}
			cluster.CA = base64.StdEncoding.EncodeToString(ca)
		}
		// Where kubeconfigs are merged, the first entry with a name wins. Under a
		// name like "kubernetes", our context could get another file's cluster.
		name := "tokenbroker:" + t.Name
		context := map[string]string{"cluster": name, "user": name}
		if t.Namespace != "" {
			context["namespace"] = t.Namespace
		}
		args := append([]string{"exec-credential", t.Name}, plugin.Flags...)
		exec := kubeExec{versionV1, plugin.Command, args, settings, "Never", true}
		file.Clusters = append(file.Clusters, kubeEntry{Name: name, Cluster: cluster})
		file.Users = append(file.Users, kubeEntry{Name: name, User: map[string]kubeExec{"exec": exec}})
		file.Contexts = append(file.Contexts, kubeEntry{Name: t.Name, Context: context})
	}
	return yaml.Dump(file)
}
