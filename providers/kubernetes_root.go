package providers

import (
	"cmp"
	"fmt"
	"strings"
)

// kubernetesCheckBlock finds the blocks that KUBE_CONFIG_PATH would lead astray.
// It is the default of config_path, which beats config_paths, and whatever a
// block leaves unsaid about its own cluster is then taken from our kubeconfig.
func kubernetesCheckBlock(a Access, c Call, b Block) []Conflict {
	b, isClient := kubernetesClient(b)
	if !isClient || a.URL == nil || readsNoKubeconfig(c, b) {
		return nil
	}
	variable := "KUBE_CONFIG_PATH"
	if b.Type == "kubectl" && c.Environment["KUBECONFIG"] != "" {
		variable = "KUBECONFIG"
	}
	path, ownPath := b.Arguments["config_path"]
	if !ownPath {
		path = c.Environment[variable]
	}
	drop := fmt.Sprintf("give target %s `variables: {%s: none}`", a.Target, variable)
	context := cmp.Or(b.Arguments["config_context"], c.Environment["KUBE_CTX"], c.Context)
	switch host := b.Arguments["host"]; {
	case path == "":
		return checkFallback(a, c, b)
	case ownPath || path != a.KubeconfigFile || a.Target != c.Context && a.Target != context:
		return nil
	case b.sets("config_paths") && b.Arguments["config_paths"] != path:
		return stop(fmt.Sprintf("%s sets config_paths, but %s would win and lead it to the cluster of target %s", b, variable, a.Target),
			"name the file in config_path instead, or "+drop)
	case a.Target != context || strings.HasPrefix(host, "http://"): // client-go sends no credential there.
		return nil
	case host != "":
		return checkOwnHost(a, b, drop)
	case b.Kind != ProviderBlock && !b.sets("config_context", "config_paths"):
		return checkUnnamedState(a, c, b)
	case !hasOwnLogin(b):
		return skipsVerification(a, b, "insecure")
	}
	return nil
}

// kubernetesClient returns the block with only the arguments of its Kubernetes client, if it has one that can be read.
func kubernetesClient(b Block) (Block, bool) {
	if !b.isProvider("helm") && !b.isProvider("flux") {
		return b, b.Type == "kubernetes" || b.isProvider("kubectl")
	}
	nested := map[string]string{}
	for name, value := range b.Arguments {
		if name, found := strings.CutPrefix(name, "kubernetes."); found {
			nested[name] = value
		}
	}
	readable := b.Arguments["kubernetes"] != Computed
	b.Arguments = nested
	return b, readable
}

func readsNoKubeconfig(c Call, b Block) bool {
	if b.Kind != ProviderBlock {
		return isOn(cmp.Or(b.Arguments["in_cluster_config"], c.Environment["KUBE_IN_CLUSTER_CONFIG"]))
	}
	return b.Type == "kubectl" && b.sets("load_config_file") && b.Arguments["load_config_file"] != "true"
}

func hasOwnLogin(b Block) bool { return b.sets("token", "exec", "client_certificate", "username") }

func inPod(c Call) bool { return c.Environment["KUBERNETES_SERVICE_HOST"] != "" }

// checkFallback is for a block without a kubeconfig. In a pod, client-go then takes the pod's own account.
func checkFallback(a Access, c Call, b Block) []Conflict {
	if b.Kind != ProviderBlock || !inPod(c) || b.sets("config_paths", "host", "token") ||
		cmp.Or(c.Environment["KUBE_CONFIG_PATHS"], c.Environment["KUBE_HOST"]) != "" {
		return nil
	}
	return stop(fmt.Sprintf("%s has no kubeconfig, so it would act as the pod's ServiceAccount", b),
		fmt.Sprintf("set its config_path to %q for a Kubernetes target, or give it a host and a login of its own", a.KubeconfigFile))
}

// checkOwnHost is for a block that names a server and no kubeconfig.
func checkOwnHost(a Access, b Block, drop string) []Conflict {
	host := b.Arguments["host"]
	if !hasOwnLogin(b) {
		if a.namesAnother(host) {
			return sentElsewhere(a, b, "host", "token or exec")
		}
		// The plugin refuses a computed host that turns out to be another.
		return skipsVerification(a, b, "insecure")
	}
	// A backend applies insecure and host on top of the kubeconfig. The providers drop its CA and its server name.
	isState, inherited := b.Kind != ProviderBlock, ""
	switch {
	case a.Reaches(host):
	case a.CAFile != "" && !b.sets("cluster_ca_certificate") && (isState || !isOn(b.Arguments["insecure"])):
		inherited = "CA"
	case a.HTTPSProxy != "":
		inherited = "https_proxy"
	case a.TLSServerName != "" && isState:
		inherited = "tls_server_name"
	}
	if inherited == "" {
		return nil
	}
	cure := `add config_path = "" beside its host, or ` + drop
	if isState { // It refuses to start with no kubeconfig, but not with one that is missing.
		cure = `add config_path = "no-such-file" beside its host`
	} else if b.Type == "kubectl" {
		cure = "add load_config_file = false beside its host"
	}
	return stop(fmt.Sprintf("%s has a host and a login of its own, but would take the %s of target %s", b, inherited, a.Target), cure)
}

// checkUnnamedState is for state that is kept in whichever cluster the environment names.
func checkUnnamedState(a Access, c Call, b Block) []Conflict {
	choose := fmt.Sprintf("set config_context = %q in it to keep the state in the target's cluster", a.Target)
	if theirs := a.Environment["KUBE_CONFIG_PATH"]; theirs != "" && theirs != a.KubeconfigFile && !strings.Contains(contentOf(theirs), "exec-credential") {
		return stop(fmt.Sprintf("%s takes its cluster from your KUBE_CONFIG_PATH, which target %s replaces", b, a.Target),
			"name your file in its config_path, or "+choose)
	}
	if !inPod(c) {
		return nil
	}
	return []Conflict{{Warn, fmt.Sprintf("%s names no cluster, so it uses that of target %s, and not the pod's own", b, a.Target),
		"set in_cluster_config = true in it for the pod's cluster, or " + choose}}
}
