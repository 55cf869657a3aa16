package providers

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/tokenbroker/tokenbroker/broker/client"
)

func kubernetesIdentify(ctx context.Context, p Probe) (Identity, error) {
	var review struct {
		Status struct{ UserInfo Identity }
	}
	err := p.ask(ctx, "/apis/authentication.k8s.io/v1/selfsubjectreviews",
		`{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}`, &review, kubernetesDistrust(p))
	return identified(review.Status.UserInfo, err)
}

// The API server answers every flaw with the same 401, and names it only in its log.
func kubernetesDistrust(p Probe) error {
	if p.Issuer == "" {
		return refusal("the API server, or the gateway in front of it, refused the token",
			"check that the token is current and meant for this url")
	}
	return refusal("the API server does not trust the issuer", fmt.Sprintf(
		"check that audience is this cluster's client; if so, list issuer %s with audience %q "+
			"in its --authentication-config, with a username claim that the token has; "+
			"with --oidc-* flags, it needs --oidc-signing-algs=%s", p.Issuer, p.Audience, p.Algorithm))
}

// kubernetesRights asks about one namespace, since the API server can list
// the rights for only one at a time. It includes those that hold in all.
func kubernetesRights(ctx context.Context, p Probe) (result, message, hint string) {
	namespace := cmp.Or(p.Namespace, "default")
	var review struct {
		Status struct {
			ResourceRules []struct{ Verbs, Resources, ResourceNames []string }
			Incomplete    bool
		}
	}
	question := fmt.Sprintf(
		`{"apiVersion":"authorization.k8s.io/v1","kind":"SelfSubjectRulesReview","spec":{"namespace":%q}}`, namespace)
	err := p.ask(ctx, "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", question, &review, errUnrecognised)
	var allowed []string
	for _, rule := range review.Status.ResourceRules {
		resources := strings.Join(rule.Resources, ", ")
		if len(rule.ResourceNames) > 0 {
			resources += " named " + strings.Join(rule.ResourceNames, ", ")
		}
		// Everyone who is logged in may ask about themselves, as this function does.
		if !strings.HasPrefix(resources, "selfsubject") {
			allowed = append(allowed, strings.Join(rule.Verbs, ", ")+" on "+resources)
		}
	}
	switch {
	case allowed != nil:
		return client.Pass, fmt.Sprintf("in namespace %s: %.1000s", namespace, strings.Join(allowed, "; ")), ""
	case err != nil || review.Status.Incomplete:
		return client.Skip, "it will not say what the account may do", ""
	}
	return client.Warn, "the account may do nothing in namespace " + namespace,
		"bind a role to the user or one of the groups above, spelled exactly so: the domain in rbac.yaml " +
			"must be Kanidm's; if the account's rights lie in another namespace, set namespace"
}
