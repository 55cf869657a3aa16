package providers

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
)

func init() {
	register(Provider{
		Name:       "kubernetes",
		Variables:  kubernetesVariables,
		Kubeconfig: true,
		NeedsTLS:   true,
		Overrides: []string{
			"KUBE_TOKEN", "KUBE_USER", "KUBE_PASSWORD", "KUBE_CLIENT_CERT_DATA", "KUBE_CLIENT_KEY_DATA",
			"KUBE_HOST", "KUBE_INSECURE", "KUBE_CONFIG_PATHS", "KUBE_CTX_AUTH_INFO", "KUBE_CTX_CLUSTER",
			"KUBE_USERNAME", // kubernetes_manifest's spelling.
			"KUBE_CONFIG",   // The kubectl providers prefer it to KUBECONFIG.
			"HELM_KUBETOKEN", "HELM_KUBEAPISERVER", "HELM_KUBEASUSER", "HELM_KUBEASGROUPS",
		},
		Rivals:     kubernetesRivals,
		CheckBlock: kubernetesCheckBlock,
		Programs:   []string{"kubectl", "helm"},
		Key:        authorizationKey,
		Authorize:  authorizeBearer,
		Failure:    kubernetesFailure,
		Identify:   kubernetesIdentify,
		Rights:     kubernetesRights,
		NameHint:   "in the API server's --authentication-config, take the username from the claim preferred_username",
	})
}

// ForClusters is the provider of the targets in a kubeconfig.
func ForClusters() Provider { return registry["kubernetes"] }

// kubectl reads KUBECONFIG. The OpenTofu providers ignore it and read KUBE_CONFIG_PATH.
func kubernetesVariables(a Access) map[string]string {
	if a.URL == nil {
		return nil
	}
	return map[string]string{"KUBECONFIG": a.KubeconfigFile, "KUBE_CONFIG_PATH": a.KubeconfigFile}
}

// kubernetesRivals leaves KUBE_CTX and HELM_KUBECONTEXT alone, since they can only choose among the targets.
func kubernetesRivals(a Access, c Call) []Conflict {
	if a.URL == nil {
		return nil
	}
	conflicts := slices.Concat(
		replaced(a, c, "KUBE_CLUSTER_CA_CERT_DATA", "ca_file"), replaced(a, c, "HELM_KUBECAFILE", "ca_file"),
		replaced(a, c, "KUBE_TLS_SERVER_NAME", "tls_server_name"), replaced(a, c, "HELM_KUBETLS_SERVER_NAME", "tls_server_name"),
		unverified(a, c, "HELM_KUBEINSECURE_SKIP_TLS_VERIFY"))
	if a.Proxied {
		conflicts = append(conflicts, replaced(a, c, "KUBE_PROXY_URL", "https_proxy")...)
	}
	// Switched off, it has the kubectl providers ignore the kubeconfig.
	if load := c.Environment["KUBE_LOAD_CONFIG_FILE"]; load != "" && !isOn(load) {
		conflicts = append(conflicts, Overridden("KUBE_LOAD_CONFIG_FILE", a.Target))
	}
	if !c.OnlyOpenTofu {
		conflicts = append(conflicts, kubercRivals(a, c)...)
	}
	return conflicts
}

// kubercRivals reads kubectl's preferences, which can give any flag a default.
func kubercRivals(a Access, c Call) []Conflict {
	var preferences struct {
		Defaults []struct{ Options []struct{ Name string } }
	}
	path := cmp.Or(c.Environment["KUBERC"], c.homeFile(".kube", "kuberc"))
	_ = yaml.Unmarshal([]byte(contentOf(path)), &preferences) // kubectl reports a broken file itself.
	for _, command := range preferences.Defaults {
		for _, option := range command.Options {
			if slices.Contains([]string{
				"kubeconfig", "server", "token", "username", "client-certificate", "as", "as-group",
				"certificate-authority", "tls-server-name", "insecure-skip-tls-verify",
			}, option.Name) {
				return stop(fmt.Sprintf("%s gives kubectl a default for --%s, which would override target %s", path, option.Name, a.Target),
					"remove that default, or set KUBERC=off")
			}
		}
	}
	return nil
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
	return http.Header{"Content-Type": {"application/json"}, "Warning": {"299 - " + strconv.QuoteToASCII(message)}}, body
}
