package providers

import (
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
)

// ForClusters names the provider of the targets in a kubeconfig.
const ForClusters = "kubernetes"

func init() {
	register(Provider{
		Name:       ForClusters,
		Variables:  kubernetesVariables,
		Kubeconfig: true,
		NeedsTLS:   true,
		Overrides:  kubernetesOverrides,
		Programs:   []string{"kubectl", "helm"},
		Authorize:  authorizeBearer,
		Failure:    kubernetesFailure,
		Identify:   kubernetesIdentify,
		Rights:     kubernetesRights,
		NameHint:   "in the API server's --authentication-config, take the username from the claim preferred_username",
	})
}

// kubectl reads KUBECONFIG. The OpenTofu providers ignore it and read KUBE_CONFIG_PATH. A target without
// a url sets them too, to a kubeconfig that leads nowhere. KUBERC turns off kubectl's file of
// preferences, which can give any flag a default, --token and --server included.
func kubernetesVariables(a Access) map[string]string {
	return map[string]string{"KUBECONFIG": a.KubeconfigFile, "KUBE_CONFIG_PATH": a.KubeconfigFile, "KUBERC": "off"}
}

// KUBE_CTX and HELM_KUBECONTEXT are left alone, since they can only choose among the targets.
func kubernetesOverrides(a Access, name, value string) bool {
	switch name {
	case "KUBE_TOKEN", "KUBE_USER", "KUBE_PASSWORD", "KUBE_CLIENT_CERT_DATA", "KUBE_CLIENT_KEY_DATA",
		"KUBE_HOST", "KUBE_CLUSTER_CA_CERT_DATA", "KUBE_TLS_SERVER_NAME",
		"KUBE_CONFIG_PATHS", "KUBE_CTX_AUTH_INFO", "KUBE_CTX_CLUSTER",
		"KUBE_USERNAME", // This is kubernetes_manifest's spelling.
		"KUBE_CONFIG",   // The kubectl providers prefer it to KUBECONFIG.
		"HELM_KUBETOKEN", "HELM_KUBEASUSER", "HELM_KUBEASGROUPS",
		"HELM_KUBEAPISERVER", "HELM_KUBECAFILE", "HELM_KUBETLS_SERVER_NAME":
		return true
	case "KUBE_INSECURE", "HELM_KUBEINSECURE_SKIP_TLS_VERIFY":
		return isOn(value)
	case "KUBE_LOAD_CONFIG_FILE": // Switched off, it has the kubectl providers ignore the kubeconfig.
		return !isOn(value)
	}
	return name == "KUBE_PROXY_URL" && a.Upstream != ""
}

// kubernetesFailure is a Status object, the only body whose message client-go shows.
// During discovery kubectl drops even that, but prints a warning.
func kubernetesFailure(_ *http.Request, status int, message string) (http.Header, []byte) {
	body, _ := json.Marshal(struct {
		Kind       string `json:"kind"`
		APIVersion string `json:"apiVersion"`
		Status     string `json:"status"`
		Message    string `json:"message"`
		Reason     string `json:"reason"`
		Code       int    `json:"code"`
	}{"Status", "v1", "Failure", message, strings.ReplaceAll(http.StatusText(status), " ", ""), status})
	warning := "299 - " + strconv.QuoteToASCII(message)
	return http.Header{"Content-Type": {"application/json"}, "Warning": {warning}}, body
}
