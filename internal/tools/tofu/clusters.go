package tofu

import (
	"cmp"
	"strings"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/tools/kubeconfig"
	"github.com/tokenbroker/tokenbroker/internal/tools/tofu/root"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// Clusters is the kubeconfig that a call is given.
type Clusters struct {
	File string
	// Targets have a context in it.
	Targets []client.Target
	// ReplacesOwn means that the user had a KUBE_CONFIG_PATH of their own.
	ReplacesOwn bool
}

// CheckClusters finds the blocks that KUBE_CONFIG_PATH would lead astray. It is the default of config_path,
// which beats config_paths, and whatever a block leaves unsaid about its own cluster is then taken from our file.
func (c *Call) CheckClusters(clusters Clusters) {
	before, astray := len(c.Problems), false
	if c.unread != nil && len(clusters.Targets) > 0 {
		c.stopUnread(clusters.Targets[0])
	}
	for _, b := range c.blocks {
		if (b.Type == "helm" || b.Type == "flux") && b.Arguments["kubernetes"] != root.Computed {
			b.Arguments = b.Under("kubernetes")
		} else if b.Type != "kubernetes" && b.Type != "kubectl" {
			continue
		}
		found := len(c.Problems)
		c.checkCluster(clusters, b)
		astray = astray || len(c.Problems) > found && (b.Kind != root.Provider || b.Has("config_paths"))
	}
	// Without a cluster, the file only keeps providers from acting as the person or the pod.
	// A root that it would lead astray goes without it, unless that leaves a provider to the pod's account.
	if len(clusters.Targets) == 0 && astray && c.Environment["KUBE_CONFIG_PATH"] == clusters.File {
		delete(c.Environment, "KUBE_CONFIG_PATH")
		c.Problems = c.Problems[:before]
		c.CheckClusters(clusters)
	}
}

func (c *Call) checkCluster(clusters Clusters, b root.Block) {
	isState, variable := b.Kind != root.Provider, "KUBE_CONFIG_PATH"
	if b.Type == "kubectl" && c.Environment["KUBECONFIG"] != "" {
		variable = "KUBECONFIG"
	}
	path, hasPath := b.Arguments["config_path"]
	if !hasPath {
		path = c.Environment[variable]
	}
	context := cmp.Or(b.Arguments["config_context"], c.Environment["KUBE_CTX"], kubeconfig.Current(clusters.Targets))
	t := kubeconfig.Named(clusters.Targets, context)
	host, hasLogin := b.Arguments["host"], b.Has("token", "exec", "client_certificate", "username")
	inCluster := cmp.Or(b.Arguments["in_cluster_config"], c.Environment["KUBE_IN_CLUSTER_CONFIG"], "false") != "false"
	inPod := c.Environment["KUBERNETES_SERVICE_HOST"] != ""
	const choose = `set config_context = "{target}" in it to keep the state in the target's cluster`
	switch {
	case isState && inCluster, b.Arguments["load_config_file"] == "false":
	case path == "" || path == root.Computed:
		// Without a kubeconfig, client-go takes the pod's own account.
		inherited := c.Environment["KUBE_CONFIG_PATHS"] + c.Environment["KUBE_HOST"]
		if !isState && inPod && !b.Has("config_paths", "host", "token") && inherited == "" {
			c.stop(t, b, "has no kubeconfig that is known before it runs, so it would act as the pod's ServiceAccount",
				"set its config_path to "+clusters.File+" for a Kubernetes target, or give it a host and a login")
		}
	case path != clusters.File:
	case !hasPath && b.Has("config_paths") && b.Arguments["config_paths"] != path:
		c.stop(t, b, "sets config_paths, but "+variable+" would win and lead it to a target's cluster",
			"name the file in config_path instead, or give the target `variables: {"+variable+": none}`")
	case context == root.Computed, strings.HasPrefix(host, "http://"): // client-go sends no credential there.
	case context == kubeconfig.DeadEnd:
		if host == "" || !hasLogin {
			c.stop(t, b, "chooses no cluster, and none is current", kubeconfig.HowToChoose)
		}
	case t.Name == "":
		c.stop(t, b, `uses the context "`+context+`", which is no target, and the broker's kubeconfig has only those`,
			"name your own kubeconfig in its config_path, or choose a target with config_context")
	case hasPath:
	case host != "" && hasLogin:
		c.checkOwnCluster(t, b)
	case host != "" && host != root.Computed && !transport.Within(host, t.URL): // The plugin refuses a computed one.
		c.stopElsewhere(t, b, "host", "token or exec")
	case !isState || host != "" || b.Has("config_context", "config_paths"):
		if !hasLogin {
			c.warnIfUnverified(t, b)
		}
	case clusters.ReplacesOwn:
		c.stop(t, b, "takes its cluster from your KUBE_CONFIG_PATH, which target {target} replaces",
			"name your file in its config_path, or "+choose)
	case inPod:
		c.stop(t, b, "names no cluster, so it would move from the pod's own to that of target {target}",
			"set in_cluster_config = true in it for the pod's cluster, or "+choose)
	}
}

// checkOwnCluster is for a block with a server and a login of its own, and no kubeconfig. A backend
// applies insecure and host on top of ours. The providers then drop its CA and its server name.
func (c *Call) checkOwnCluster(t client.Target, b root.Block) {
	isState, inherited := b.Kind != root.Provider, ""
	switch {
	case transport.Within(b.Arguments["host"], t.URL):
		return
	case t.CAFile != "" && !b.Has("cluster_ca_certificate") && (isState || !b.Has("insecure")):
		inherited = "CA"
	case t.HTTPSProxy != "":
		inherited = "https_proxy"
	case t.TLSServerName != "" && isState:
		inherited = "tls_server_name"
	default:
		return
	}
	cure := `config_path = ""`
	if isState { // It refuses to start with no kubeconfig, but not with one that is missing.
		cure = `config_path = "no-such-file"`
	} else if b.Type == "kubectl" {
		cure = "load_config_file = false"
	}
	c.stop(t, b, "has a host and a login of its own, but would take the "+inherited+" of target {target}",
		"add "+cure+" beside its host")
}
