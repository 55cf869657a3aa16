package doctor

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/cluster"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// A right is the resourceAttributes of an access review.
type right struct {
	Verb        string `json:"verb"`
	Group       string `json:"group"`
	Resource    string `json:"resource"`
	Subresource string `json:"subresource"`
	Namespace   string `json:"namespace"`
	Name        string `json:"name"`
}

// Each of these rights yields the Secrets of a namespace. The direct ones are asked about in every namespace,
// and the others, which are many, only across the cluster and where the hub's Secrets are within reach.
var (
	// Whoever creates a Secret can get a token of any ServiceAccount there, and a patch returns the whole Secret.
	directWays = slices.Concat(
		rights("", "secrets", "get list watch create patch update"),
		rights("", "pods", "create"))
	allWays = slices.Concat(directWays,
		rights("", "pods pods/ephemeralcontainers configmaps", "patch update"),
		rights("", "pods/exec nodes/proxy", "create get"),
		rights("", "serviceaccounts/token", "create"),
		rights("", "serviceaccounts users groups", "impersonate"),
		rights("apps", "deployments replicasets statefulsets daemonsets", "create patch update"),
		rights("batch", "jobs cronjobs", "create patch update"),
		rights("rbac.authorization.k8s.io", "roles clusterroles", "bind escalate"))
)

func rights(group, resources, verbs string) (all []right) {
	for name := range strings.FieldsSeq(resources) {
		resource, subresource, _ := strings.Cut(name, "/")
		for verb := range strings.FieldsSeq(verbs) {
			all = append(all, right{Verb: verb, Group: group, Resource: resource, Subresource: subresource})
		}
	}
	return all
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
func (r reviewer) findReadable(ctx context.Context, guarded, others []string) (string, error) {
	var found []string
	for _, namespace := range text.Unique(slices.Concat([]string{""}, guarded, others)) {
		ways := allWays
		if namespace != "" && !slices.Contains(guarded, namespace) {
			ways = directWays
		}
		for _, asked := range ways {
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

// A question is the spec of an access review. Without a User it concerns the one who asks.
type question struct {
	Right  right    `json:"resourceAttributes"`
	User   string   `json:"user,omitempty"`
	Groups []string `json:"groups,omitempty"`
}

func (r reviewer) allows(ctx context.Context, asked right) (bool, error) {
	kind, spec := "selfsubjectaccessreviews", question{Right: asked}
	if namespace, name, isOther := strings.Cut(r.account, "/"); isOther {
		kind, spec.User = "subjectaccessreviews", "system:serviceaccount:"+namespace+":"+name
		spec.Groups = []string{"system:authenticated", "system:serviceaccounts", "system:serviceaccounts:" + namespace}
	}
	review := map[string]question{"spec": spec}
	var reply struct{ Status struct{ Allowed bool } }
	err := r.cluster.Call(ctx, http.MethodPost, "/apis/authorization.k8s.io/v1/"+kind, review, &reply)
	return reply.Status.Allowed, err
}
