package kube

import (
	"encoding/base64"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/providers"
)

// A Cluster is one Kubernetes target.
type Cluster struct {
	Target, Server string
	CA             []byte
}

// Clusters picks the targets that get a context, and reads their CA files.
func Clusters(targets []client.Target) ([]Cluster, error) {
	var clusters []Cluster
	for _, target := range targets {
		if !HasContext(target) {
			continue
		}
		cluster := Cluster{Target: target.Name, Server: target.URL}
		if target.CAFile != "" {
			var err error
			if cluster.CA, err = os.ReadFile(target.CAFile); err != nil {
				return nil, err
			}
		}
		clusters = append(clusters, cluster)
	}
	return clusters, nil
}

// HasContext reports whether a target belongs in a kubeconfig.
func HasContext(target client.Target) bool {
	provider, _ := providers.Lookup(target.Provider)
	return provider.Kubeconfig && target.URL != ""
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
var deadEnd = Cluster{Target: "no-kubernetes-target", Server: "https://no-kubernetes-target.invalid"}

// Kubeconfig has a context for each cluster and no secret. The current context
// is the target named kubernetes, or else the first.
func Kubeconfig(clusters []Cluster, plugin Plugin) []byte {
	if len(clusters) == 0 {
		clusters = []Cluster{deadEnd}
	}
	current := clusters[max(0, slices.IndexFunc(clusters, func(c Cluster) bool { return c.Target == "kubernetes" }))]

	var servers, users, contexts strings.Builder
	for _, c := range clusters {
		name := quote(c.Target)
		fmt.Fprintf(&servers, "- name: %s\n  cluster:\n    server: %s\n", name, quote(c.Server))
		if len(c.CA) > 0 {
			fmt.Fprintf(&servers, "    certificate-authority-data: %s\n", base64.StdEncoding.EncodeToString(c.CA))
		}
		args := append([]string{"exec-credential", c.Target}, plugin.Flags...)
		for i := range args {
			args[i] = quote(args[i])
		}
		fmt.Fprintf(&users, "- name: %s\n  user:\n    exec:\n      apiVersion: %s\n      command: %s\n      args: [%s]\n      interactiveMode: Never\n",
			name, versionV1, quote(plugin.Command), strings.Join(args, ", "))
		fmt.Fprintf(&contexts, "- name: %[1]s\n  context:\n    cluster: %[1]s\n    user: %[1]s\n", name)
	}
	return fmt.Appendf(nil, "apiVersion: v1\nkind: Config\ncurrent-context: %s\nclusters:\n%susers:\n%scontexts:\n%s",
		quote(current.Target), &servers, &users, &contexts)
}

// HasCurrentContext reports whether the file is a kubeconfig that picks a context.
func HasCurrentContext(path string) bool {
	var kubeconfig struct {
		CurrentContext string `yaml:"current-context"`
	}
	content, err := os.ReadFile(path)
	return err == nil && yaml.Unmarshal(content, &kubeconfig) == nil && kubeconfig.CurrentContext != ""
}

// quote relies on Go's escapes all being valid in a double-quoted YAML string.
func quote(s string) string { return strconv.Quote(s) }
