package providers

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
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
			"HELM_KUBETOKEN", "HELM_KUBEAPISERVER",
		},
		Key:       authorizationKey,
		Authorize: authorizeBearer,
		Failure:   kubernetesFailure,
		Identify:  kubernetesIdentify,
	})
}

// kubectl reads KUBECONFIG. The OpenTofu providers ignore it and read KUBE_CONFIG_PATH.
func kubernetesVariables(a Access) map[string]string {
	if a.URL == nil {
		return nil
	}
	return map[string]string{"KUBECONFIG": a.KubeconfigFile, "KUBE_CONFIG_PATH": a.KubeconfigFile}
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

func kubernetesIdentify(ctx context.Context, p Probe) (Identity, error) {
	review, status, err := ask[struct {
		Status struct{ UserInfo Identity }
	}](ctx, p, http.MethodPost, "/apis/authentication.k8s.io/v1/selfsubjectreviews", "Bearer",
		`{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}`)
	switch {
	case err != nil:
		return Identity{}, err
	case status == http.StatusUnauthorized:
		return Identity{}, kubernetesDistrust(p)
	case review == nil || review.Status.UserInfo.Username == "":
		return Identity{}, unrecognisedReply("a Kubernetes API server", status)
	}
	return review.Status.UserInfo, nil
}

// The API server answers every flaw with the same 401, and names it only in its log.
func kubernetesDistrust(p Probe) error {
	if p.Issuer == "" {
		return &Refusal{"the API server, or the gateway in front of it, refused the token", "check that the token is current and meant for this url"}
	}
	hint := fmt.Sprintf("check that audience is this cluster's client; if so, list issuer %s with audience %q in its --authentication-config, with a username claim that the token has", p.Issuer, p.Audience)
	if p.Algorithm == "RS256" {
		return &Refusal{"the API server does not trust the issuer", hint}
	}
	return &Refusal{
		fmt.Sprintf("the API server does not trust the issuer, or its %s signatures", p.Algorithm),
		fmt.Sprintf("%s; with --oidc-* flags, add --oidc-signing-algs=%s", hint, p.Algorithm),
	}
}
