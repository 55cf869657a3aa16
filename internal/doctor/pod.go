package doctor

import (
	"context"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/cluster"
	"github.com/tokenbroker/tokenbroker/internal/source"
)

const narrowRights = "install tofu-controller with rbac.create=false, and give each runner's account a Role in its " +
	"own namespace only; run no root in the controller's or the hub's"

// ExaminePod warns if a root's code, which runs as the pod's ServiceAccount, could read the API tokens of other
// roots or of the hub. Outside a pod, own is nil.
func ExaminePod(ctx context.Context, own *cluster.Cluster) []client.Check {
	if own == nil {
		return nil
	}
	const name = "service-account"
	// A review cannot list the namespaces in which an account has a RoleBinding, so the usual homes are named.
	others := without([]string{"flux-system", "tokenbroker", "kube-system"}, own.Namespace)
	var d source.Diagnosis
	where, err := reviewer{cluster: own}.findReadable(ctx, nil, others)
	switch {
	case err != nil:
		d.Skip(name, "cannot ask what the pod's ServiceAccount may read: "+err.Error())
	case where != "":
		d.Warn(name, "the pod's ServiceAccount, and so any code that the pod runs, can read Secrets in "+where,
			narrowRights)
	default:
		d.Pass(name, "it cannot read Secrets across the cluster, or in "+strings.Join(others, ", "))
	}
	return d.Checks
}

func without(all []string, one string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(s string) bool { return s == one })
}
