package doctor

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// A Pod is the pod that doctor runs in. The zero Pod means that it runs in none.
type Pod struct {
	// APIServer is the URL of the pod's own cluster.
	APIServer string
	// AccountDir holds the ServiceAccount's token, ca.crt and namespace.
	AccountDir string
}

// OwnPod finds the pod as every Kubernetes client does.
func OwnPod(getenv func(string) string) Pod {
	host, port := getenv("KUBERNETES_SERVICE_HOST"), getenv("KUBERNETES_SERVICE_PORT")
	if host == "" || port == "" {
		return Pod{}
	}
	return Pod{APIServer: "https://" + net.JoinHostPort(host, port), AccountDir: "/var/run/secrets/kubernetes.io/serviceaccount"}
}

// guardedNamespaces are asked about by name, since a review cannot list the
// namespaces in which an account has a RoleBinding. They are the usual homes of
// the controller and of the hub.
var guardedNamespaces = []string{"flux-system", "tokenbroker", "kube-system"}

// ExaminePod warns if a root's code, which runs as the pod's ServiceAccount,
// could read the API tokens of other roots or of the hub.
func ExaminePod(ctx context.Context, pod Pod) []client.Check {
	d := &examination{}
	if pod != (Pod{}) {
		d.checkServiceAccount(ctx, pod)
	}
	return d.Checks
}

func (d *examination) checkServiceAccount(ctx context.Context, pod Pod) {
	const name = "service-account"
	token, err := files.ReadLimited(filepath.Join(pod.AccountDir, "token"), 1<<20)
	if os.IsNotExist(err) {
		return // The pod has no account to misuse.
	}
	own, _ := os.ReadFile(filepath.Join(pod.AccountDir, "namespace"))

	connections := transport.NewPool(transport.Route{CAFile: filepath.Join(pod.AccountDir, "ca.crt")}, nil)
	defer connections.CloseIdleConnections()
	ctx, cancel := context.WithTimeout(ctx, serviceLimit)
	defer cancel()
	reviewer := reviewer{transport.Client(connections), pod.APIServer, strings.TrimSpace(string(token))}
	others := slices.DeleteFunc(slices.Clone(guardedNamespaces), func(namespace string) bool { return namespace == strings.TrimSpace(string(own)) })
	var where string
	if err == nil {
		where, err = reviewer.findReadableSecrets(ctx, others)
	}
	switch {
	case err != nil:
		cause, _ := transport.Explain(err, "")
		d.Add(name, client.Skip, "cannot ask the pod's API server what its ServiceAccount may read: "+cause, "")
	case where != "":
		d.Add(name, client.Warn, "the pod's ServiceAccount can read Secrets in "+where+", and so can any code that the pod runs: other roots' API tokens, and the hub's",
			"install tofu-controller with rbac.create=false, and give each runner's account a Role in its own namespace only")
	default:
		d.Pass(name, "it cannot read Secrets across the cluster, or in "+strings.Join(others, ", "))
	}
}

// A reviewer asks an API server what a token may do.
type reviewer struct {
	web        *http.Client
	url, token string
}

// findReadableSecrets says where Secrets can be read: everywhere, in one of the namespaces, or "".
func (r reviewer) findReadableSecrets(ctx context.Context, namespaces []string) (string, error) {
	for _, namespace := range append([]string{""}, namespaces...) {
		// Each of these verbs returns a Secret's data.
		for _, verb := range []string{"get", "list", "watch"} {
			switch allowed, err := r.allows(ctx, verb, namespace); {
			case err != nil:
				return "", err
			case allowed && namespace == "":
				return "every namespace", nil
			case allowed:
				return "namespace " + namespace, nil
			}
		}
	}
	return "", nil
}

func (r reviewer) allows(ctx context.Context, verb, namespace string) (bool, error) {
	body := fmt.Sprintf(`{"apiVersion":"authorization.k8s.io/v1","kind":"SelfSubjectAccessReview",`+
		`"spec":{"resourceAttributes":{"resource":"secrets","verb":%q,"namespace":%q}}}`, verb, namespace)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.url+"/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", strings.NewReader(body))
	if err != nil {
		return false, err
	}
	request.Header = http.Header{"Authorization": {"Bearer " + r.token}, "Content-Type": {"application/json"}}
	reply, err := r.web.Do(request)
	if err != nil {
		return false, err
	}
	defer reply.Body.Close()
	var review struct{ Status struct{ Allowed bool } }
	if reply.StatusCode/100 != 2 || json.NewDecoder(io.LimitReader(reply.Body, 1<<20)).Decode(&review) != nil {
		return false, fmt.Errorf("it answered with HTTP %d", reply.StatusCode)
	}
	return review.Status.Allowed, nil
}
