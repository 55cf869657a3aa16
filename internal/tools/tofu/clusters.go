package tofu

import (
	"cmp"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/tools/kubeconfig"
	"github.com/tokenbroker/tokenbroker/internal/tools/tofu/root"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// checkClusters finds the blocks that KUBE_CONFIG_PATH would lead astray. It is the default of config_path,
// which beats config_paths, and whatever a block leaves unsaid about its own cluster is then taken from our file.
func (c *Call) checkClusters() {
	var blocks []root.Block
	var isInTheWay bool
	for _, b := range c.blocks {
		if (b.Type == "helm" || b.Type == "flux") && b.Arguments["kubernetes"] != root.Computed {
			b.Arguments = b.Under("kubernetes")
		} else if b.Type != "kubernetes" && b.Type != "kubectl" {
			continue
		}
		inCluster := cmp.Or(b.Arguments["in_cluster_config"], c.environment["KUBE_IN_CLUSTER_CONFIG"], "false")
		if (b.Kind == root.Provider || inCluster == "false") && b.Arguments["load_config_file"] != "false" {
			blocks = append(blocks, b)
			isInTheWay = isInTheWay ||
				(b.Kind != root.Provider && !b.Has("host") || b.Has("config_paths")) && !b.Has("config_path")
		}
	}
	// Without a cluster, our file only keeps providers from acting as the person or the pod.
	// A root whose state or config_paths it would lead astray goes without it.
	if isInTheWay && len(kubeconfig.Clusters(c.Chosen)) == 0 && c.environment["KUBE_CONFIG_PATH"] == c.Kubeconfig {
		delete(c.environment, "KUBE_CONFIG_PATH")
	}
	for _, b := range blocks {
		c.checkCluster(b)
	}
}

func (c *Call) checkCluster(b root.Block) {
	isState, variable := b.Kind != root.Provider, "KUBE_CONFIG_PATH"
	if b.Type == "kubectl" && c.environment["KUBECONFIG"] != "" {
		variable = "KUBECONFIG"
	}
	path, hasPath := b.Arguments["config_path"]
	if !hasPath {
		path = c.environment[variable]
	}
	clusters := kubeconfig.Clusters(c.Chosen)
	context := cmp.Or(b.Arguments["config_context"], c.environment["KUBE_CTX"], kubeconfig.Current(clusters))
	t := kubeconfig.Named(clusters, context)
	c.target = t
	host, hasLogin := b.Arguments["host"], b.Has("token", "exec", "client_certificate", "username")
	isElsewhere := host != "" && !transport.Within(host, t.URL)
	inPod := c.environment["KUBERNETES_SERVICE_HOST"] != ""
	switch {
	case path == "" || path == root.Computed:
		// Without a kubeconfig, client-go takes the pod's own account.
		inherited := c.environment["KUBE_CONFIG_PATHS"] + c.environment["KUBE_HOST"]
		if !isState && inPod && !b.Has("config_paths", "host", "token") && inherited == "" {
			c.stop(b, "has no kubeconfig that is known before it runs, so it would act as the pod's ServiceAccount",
				"set its config_path to "+c.Kubeconfig+" for a Kubernetes target, or give it a host and a login")
		}
	case path != c.Kubeconfig:
	case !hasPath && cmp.Or(b.Arguments["config_paths"], path) != path:
		c.stop(b, "sets config_paths, but "+variable+" would win and lead it to a target's cluster",
			"name the file in config_path instead, or give the target `variables: {"+variable+": none}`")
	case context == root.Computed, strings.HasPrefix(host, "http://"): // client-go sends no credential there.
	case context == kubeconfig.DeadEnd:
		if host == "" || !hasLogin {
			c.stop(b, "chooses no cluster, and none is current", kubeconfig.HowToChoose)
		}
	case t.Name == "":
		c.stop(b, `uses the context "`+context+`", which is no target, and the broker's kubeconfig has only those`,
			"name your own kubeconfig in its config_path, or choose a target with config_context")
	case hasPath:
	case isElsewhere && hasLogin:
		// A backend applies insecure and host on top of ours. The providers then drop its CA and its server name.
		takesCA := t.CAFile != "" && !b.Has("cluster_ca_certificate") && (isState || !b.Has("insecure"))
		if takesCA || t.HTTPSProxy != "" || t.TLSServerName != "" && isState {
			// A backend refuses to start with no kubeconfig, but not with one that is missing.
			c.stop(b,
				"has a host and a login of its own, but would take the CA, proxy or server name of target {target}",
				`in a provider, add config_path = "", or load_config_file = false for kubectl; `+
					`for a state, add config_path = "no-such-file"`)
		}
	case isElsewhere && host != root.Computed: // The plugin refuses a computed one.
		c.stopElsewhere(b, "host", "token or exec")
	case !isState || b.Has("host", "config_context", "config_paths"):
		if !hasLogin {
			c.warnIfUnverified(b)
		}
	case c.ReplacedOwn:
		c.stop(b, "takes its cluster from your KUBE_CONFIG_PATH, which target {target} replaces",
			`name your file in its config_path, or set config_context = "{target}" in it for the target's cluster`)
	case inPod:
		c.stop(b, "names no cluster, so it would move from the pod's own to that of target {target}",
			`set in_cluster_config = true in it for the pod's cluster, or config_context = "{target}" for the target's`)
	}
}
