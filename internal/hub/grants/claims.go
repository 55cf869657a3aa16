package grants

import "github.com/tokenbroker/tokenbroker/internal/jwt"

// The claims of a Kubernetes caller.
const (
	Namespace      = "namespace"
	ServiceAccount = "service_account"
	Pod            = "pod"
)

// PodClaims are the claims of a Kubernetes caller.
func PodClaims(namespace, serviceAccount, pod string) jwt.Claims {
	return jwt.Claims{Namespace: {namespace}, ServiceAccount: {serviceAccount}, Pod: {pod}}
}
