package doctor

import (
	"context"
	"net/http"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/cluster"
)

// A right is the resourceAttributes of an access review.
type right struct {
	Verb        string `json:"verb"`
	Resource    string `json:"resource"`
	Subresource string `json:"subresource"`
	Namespace   string `json:"namespace"`
	Name        string `json:"name"`
}

// waysToSecrets each yield the Secrets of a namespace. Whoever creates a Secret can get a token of any
// ServiceAccount there, and whoever creates or enters a pod can read what it mounts.
var waysToSecrets = []right{
	{Verb: "get", Resource: "secrets"}, {Verb: "list", Resource: "secrets"}, {Verb: "watch", Resource: "secrets"},
	{Verb: "create", Resource: "secrets"}, {Verb: "create", Resource: "pods"},
	{Verb: "create", Resource: "pods", Subresource: "exec"},
}

// A reviewer asks an API server what one ServiceAccount may do.
type reviewer struct {
	cluster *cluster.Cluster
	// account is namespace/name, or empty for the pod's own.
	account string
	// secret is a name to ask about, so that a right to only that Secret counts too.
	secret string
}

// findReadable words the namespaces whose Secrets the account can get, each with the right that gives them away.
// It returns "" if there are none.
func (r reviewer) findReadable(ctx context.Context, namespaces []string) (string, error) {
	var found []string
	for _, namespace := range append([]string{""}, namespaces...) {
		for _, asked := range waysToSecrets {
			asked.Namespace, asked.Name = namespace, r.secret
			isAllowed, err := r.allows(ctx, asked)
			if err != nil {
				return "", err
			} else if !isAllowed {
				continue
			}
			how := " (it may " + asked.Verb + " " + strings.TrimSuffix(asked.Resource+"/"+asked.Subresource, "/") + ")"
			if namespace == "" {
				return "every namespace" + how, nil
			}
			found = append(found, "namespace "+namespace+how)
			break
		}
	}
	return strings.Join(found, ", "), nil
}

func (r reviewer) allows(ctx context.Context, asked right) (bool, error) {
	var review struct {
		Spec struct {
			Right  right    `json:"resourceAttributes"`
			User   string   `json:"user,omitempty"`
			Groups []string `json:"groups,omitempty"`
		} `json:"spec"`
	}
	kind := "selfsubjectaccessreviews"
	if namespace, name, isOther := strings.Cut(r.account, "/"); isOther {
		kind, review.Spec.User = "subjectaccessreviews", "system:serviceaccount:"+namespace+":"+name
		review.Spec.Groups = []string{"system:authenticated", "system:serviceaccounts", "system:serviceaccounts:" + namespace}
	}
	review.Spec.Right = asked
	var reply struct{ Status struct{ Allowed bool } }
	err := r.cluster.Call(ctx, http.MethodPost, "/apis/authorization.k8s.io/v1/"+kind, review, &reply)
	return reply.Status.Allowed, err
}
