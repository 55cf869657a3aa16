package providers

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

func kubernetesIdentify(ctx context.Context, p Probe) (Identity, error) {
	const service = "a Kubernetes API server"
	var review struct {
		Status struct{ UserInfo Identity }
	}
	status, err := p.ask(ctx, service, "/apis/authentication.k8s.io/v1/selfsubjectreviews",
		`{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}`, &review)
	if status == http.StatusUnauthorized {
		err = kubernetesDistrust(p)
	} else if err == nil && review.Status.UserInfo.Username == "" {
		err = unrecognisedReply(service, status)
	}
	return review.Status.UserInfo, err
}

// The API server answers every flaw with the same 401, and names it only in its log.
func kubernetesDistrust(p Probe) error {
	if p.Issuer == "" {
		return refusal("the API server, or the gateway in front of it, refused the token",
			"check that the token is current and meant for this url")
	}
	hint := fmt.Sprintf("check that audience is this cluster's client; if so, list issuer %s with audience %q "+
		"in its --authentication-config, with a username claim that the token has", p.Issuer, p.Audience)
	if p.Algorithm == "RS256" {
		return refusal("the API server does not trust the issuer", hint)
	}
	return refusal(
		fmt.Sprintf("the API server does not trust the issuer, or its %s signatures", p.Algorithm),
		fmt.Sprintf("%s; with --oidc-* flags, add --oidc-signing-algs=%s", hint, p.Algorithm),
	)
}

type kubernetesRule struct{ Verbs, Resources, ResourceNames []string }

// kubernetesRights is nil if the API server will not list them. It can do so for
// only one namespace at a time, and includes the rights that hold in all.
func kubernetesRights(ctx context.Context, p Probe) *Rights {
	namespace := cmp.Or(p.Namespace, "default")
	quoted, _ := json.Marshal(namespace)
	var review struct {
		Status struct {
			ResourceRules []kubernetesRule
			Incomplete    bool
		}
	}
	question := `{"apiVersion":"authorization.k8s.io/v1","kind":"SelfSubjectRulesReview",
		"spec":{"namespace":` + string(quoted) + `}}`
	_, err := p.ask(ctx, "", "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", question, &review)
	if err != nil {
		return nil
	}
	rights := &Rights{
		Where: "in namespace " + namespace, Incomplete: review.Status.Incomplete,
		Hint: "bind a role to the user or one of the groups above, spelled exactly so: the domain in rbac.yaml " +
			"must be Kanidm's; if the account's rights lie in another namespace, set namespace",
	}
	for _, rule := range review.Status.ResourceRules {
		// Everyone who is logged in may ask about themselves, as this function does.
		resources := slices.DeleteFunc(rule.Resources, func(resource string) bool {
			return strings.HasPrefix(resource, "selfsubject")
		})
		if len(resources) == 0 {
			continue
		}
		allowed := strings.Join(rule.Verbs, ", ") + " on " + strings.Join(resources, ", ")
		if len(rule.ResourceNames) > 0 {
			allowed += " named " + strings.Join(rule.ResourceNames, ", ")
		}
		rights.Allowed = append(rights.Allowed, allowed)
	}
	slices.Sort(rights.Allowed)
	rights.Allowed = slices.Compact(rights.Allowed)
	return rights
}
