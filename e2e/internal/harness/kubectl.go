package harness

import (
	"fmt"
	"strings"
	"testing"
)

// Kubectl is kubectl on a kubeconfig.
func Kubectl(t testing.TB, kubeconfig string, args ...string) Command {
	t.Helper()
	return Command{Path: Tool(t, "kubectl"), Args: args, Env: []string{"KUBECONFIG=" + kubeconfig}}
}

// AdminEnv makes kubectl and helm act as the cluster's administrator. Their calls share
// one cache of the API's kinds, since filling it is most of what a call costs.
func (c *Cluster) AdminEnv() []string {
	return []string{"KUBECONFIG=" + c.AdminKubeconfig, "KUBECACHEDIR=" + c.AdminKubeconfig + ".cache"}
}

// Admin is kubectl as the cluster's administrator.
func (c *Cluster) Admin(t testing.TB, args ...string) Command {
	t.Helper()
	return Kubectl(t, c.AdminKubeconfig, args...).WithEnv(c.AdminEnv()...)
}

// Apply applies manifests as the administrator, with strict field validation.
func (c *Cluster) Apply(t testing.TB, manifests string) {
	t.Helper()
	apply := c.Admin(t, "apply", "--server-side", "--validate=strict", "--filename=-")
	apply.Stdin = manifests
	apply.Output(t)
}

// Allow lets a group do anything to some core resources, in every namespace.
// The group is named as the apiserver sees it, prefix included.
func (c *Cluster) Allow(t testing.TB, group string, resources ...string) {
	t.Helper()
	c.Apply(t, fmt.Sprintf(`apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: %[1]q}
rules: [{apiGroups: [""], resources: [%[3]s], verbs: ["*"]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: %[1]q}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %[1]q}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: %[2]q}]
`, group+":"+strings.Join(resources, "-"), group, strings.Join(resources, ", ")))
	c.Admin(t, "auth", "can-i", "create", resources[0], "--as=anyone", "--as-group="+group).AwaitSuccess(t)
}

// ServiceAccountToken creates a ServiceAccount if it is missing, and returns a token of it.
func (c *Cluster) ServiceAccountToken(t testing.TB, namespace, name string) string {
	t.Helper()
	c.Apply(t, fmt.Sprintf("apiVersion: v1\nkind: ServiceAccount\nmetadata: {namespace: %q, name: %q}\n", namespace, name))
	return strings.TrimSpace(c.Admin(t, "create", "token", name, "--namespace", namespace).Output(t))
}

// A User is a caller as the apiserver knows it.
type User struct {
	Username string
	Groups   []string
}

// WhoAmI asks the apiserver whom it takes a kubectl command to be.
func WhoAmI(t testing.TB, kubectl Command) User {
	t.Helper()
	type review struct{ Status struct{ UserInfo User } }
	return Decode[review](t, kubectl.With("auth", "whoami", "--output=json").Output(t)).Status.UserInfo
}
