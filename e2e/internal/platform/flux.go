package platform

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/e2e/internal/node"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// fluxController runs one of Flux's controllers as an administrator of the cluster, as Flux does.
const fluxController = `apiVersion: v1
kind: ServiceAccount
metadata: {name: %[1]s, namespace: flux-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: %[1]s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: %[1]s, namespace: flux-system}]
---
apiVersion: v1
kind: Service
metadata: {name: %[1]s, namespace: flux-system}
spec: {selector: {app: %[1]s}, ports: [{port: 80, targetPort: 9090}]}
---
apiVersion: v1
kind: Pod
metadata: {name: %[1]s, namespace: flux-system, labels: {app: %[1]s}}
spec:
  serviceAccountName: %[1]s
  volumes: [{name: temp, emptyDir: {}}, {name: data, emptyDir: {}}]
  containers:
    - name: manager
      image: registry.example.com/%[1]s:v1
      args: [%[2]s]
      env: [{name: RUNTIME_NAMESPACE, value: flux-system}]
      volumeMounts: [{name: temp, mountPath: /tmp}, {name: data, mountPath: /data}]
      securityContext: ` + runnerSecurity + `
`

// installFlux takes the CRDs from the folders that FLUX_CRDS lists, as PATH would.
func (p *Platform) installFlux(t testing.TB) {
	t.Helper()
	var kinds strings.Builder
	for _, folder := range filepath.SplitList(os.Getenv("FLUX_CRDS")) {
		for _, file := range testkit.Must(filepath.Glob(filepath.Join(folder, "*.yaml"))) {
			kinds.WriteString(harness.ReadFile(t, file) + "\n---\n")
		}
	}
	installKinds(t, p.Cluster, kinds.String())
	for _, controller := range []struct{ name, variable, args string }{
		{"source-controller", "SOURCE_CONTROLLER",
			"--storage-path=/data, --storage-adv-addr=source-controller.flux-system.svc"},
		{"helm-controller", "HELM_CONTROLLER", "--requeue-dependency=2s"},
	} {
		p.Load(t, node.Image{
			Name: "registry.example.com/" + controller.name + ":v1", Entrypoint: []string{"/manager"},
			Programs: map[string]string{"/manager": os.Getenv(controller.variable)},
		}.Archive(t))
		p.Apply(t, strings.ReplaceAll(fmt.Sprintf(fluxController, controller.name, controller.args), "\t", "        "))
		t.Cleanup(func() {
			if t.Failed() {
				t.Log(p.Admin(t, "logs", controller.name, "--namespace", Namespace, "--tail=8").Run(t).Stdout)
			}
		})
	}
}

// Push makes a folder's files the content of a repository of the forge's user, on master and under some tags.
func (p *Platform) Push(t testing.TB, repository, folder string, isPrivate bool, tags ...string) {
	t.Helper()
	if p.Gitea.API().Answers("/api/v1/repos/tofu/"+repository)() != nil {
		p.Gitea.API().Call(t, http.MethodPost, "/api/v1/user/repos",
			fmt.Sprintf(`{"name": %q, "private": %t}`, repository, isPrivate))
	}
	git := harness.Command{Path: "git", Dir: folder, Args: []string{
		"--git-dir=" + harness.TempDir(t), "--work-tree=.", "-c", "user.name=test", "-c", "user.email=test@example.com",
		"-c", "http.extraHeader=Authorization: token " + p.Gitea.Token,
	}}
	git.With("init").Output(t)
	git.With("add", "--all").Output(t)
	git.With("commit", "--message=Add the files").Output(t)
	push := git.With("push", "--force", p.Gitea.URL+"/tofu/"+repository+".git", "HEAD:refs/heads/master")
	for _, tag := range tags {
		push = push.With("HEAD:refs/tags/" + tag)
	}
	push.Output(t)
}
