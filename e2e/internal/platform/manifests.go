package platform

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// Naming the images is the one thing that every user must add to deploy/.
const images = `
images:
  - {name: tokenbroker, newName: registry.example.com/tokenbroker, newTag: v1}
  - {name: opentofu, newName: registry.example.com/tf-runner, newTag: v1}
`

// Render builds a folder of deploy/, such as "roots", with the node's images.
func Render(t testing.TB, folder string) string {
	t.Helper()
	return Overlay(t, "resources: [deploy/"+folder+"]", nil)
}

// Overlay builds a kustomization that, like a user's, lies beside a copy of deploy/
// and some more files. It gets the node's images unless it names its own.
func Overlay(t testing.TB, kustomization string, files map[string]string) string {
	t.Helper()
	return Kustomize(t, kustomization, files).Output(t)
}

// Kustomize is the command that Overlay runs.
func Kustomize(t testing.TB, kustomization string, files map[string]string) harness.Command {
	t.Helper()
	if !strings.Contains(kustomization, "\nimages:") {
		kustomization += images
	}
	dir := filepath.Dir(harness.TempFile(t, "kustomization.yaml", kustomization))
	testkit.Check(t, os.CopyFS(filepath.Join(dir, "deploy"), os.DirFS(harness.RepoPath("deploy"))))
	for name, content := range files {
		harness.WriteFile(t, dir, name, content)
	}
	return harness.Command{Path: harness.Tool(t, "kustomize"), Args: []string{"build", dir}}
}

// ChartValues is the values of the shipped HelmRelease.
func ChartValues(t testing.TB) string {
	t.Helper()
	_, values, _ := strings.Cut(shipped(t, "hub/release.yaml"), "\n  values:")
	return strings.ReplaceAll(values, "\n    ", "\n")
}

// ChartVersion is the tag that the chart gives the image.
func ChartVersion(t testing.TB) string {
	t.Helper()
	_, rest, _ := strings.Cut(shipped(t, "hub/chart/Chart.yaml"), "\nappVersion:")
	return strings.Fields(rest)[0]
}

// Secret creates or replaces a Secret with one key.
func (p *Platform) Secret(t testing.TB, namespace, name, key, value string) {
	t.Helper()
	p.put(t, "/api/v1/namespaces/"+namespace+"/secrets/"+name, fmt.Sprintf(`{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": %q}, "data": {%q: %q}}`,
		name, key, base64.StdEncoding.EncodeToString([]byte(value))))
}

// put is a server-side apply that spares the start of kubectl.
func (p *Platform) put(t testing.TB, path, object string) {
	t.Helper()
	p.patch(t, path+"?fieldManager=test&force=true", "application/apply-patch+yaml", object)
}

func (p *Platform) patch(t testing.TB, path, kind, body string) {
	t.Helper()
	api := p.AdminAPI()
	api.Header = api.Header.Clone()
	api.Header.Set("Content-Type", kind)
	api.Call(t, http.MethodPatch, path, body)
}

// A Copy is a shipped root under another name, with a source, a Secret and a state of its own.
type Copy struct {
	// Of is a folder of deploy/ with one root, such as "roots/k8s".
	Of, Name string
	// Files are its code. It has no variables.
	Files map[string]string
	// Token goes in its Secret, <Name>-token. If it is empty there is no Secret.
	Token string
	// Settings add to or replace the sidecar's variables, as NAME=value.
	Settings []string
	// Patch holds more operations of a JSON patch, one a line, as "- {op: ...}".
	Patch string
}

// Deploy creates the root in Namespace, or changes it.
func (p *Platform) Deploy(t testing.TB, c Copy) Root {
	t.Helper()
	if c.Token != "" {
		p.Secret(t, Namespace, c.Name+"-token", "token", c.Token)
	}
	p.Source(t, Namespace, c.Name, c.Files)
	p.Apply(t, c.Render(t))
	return p.Root(Namespace, c.Name)
}

// Render builds the root's manifest.
func (c Copy) Render(t testing.TB) string {
	t.Helper()
	var settings strings.Builder
	for _, setting := range c.Settings {
		name, value, _ := strings.Cut(setting, "=")
		fmt.Fprintf(&settings, "            - {name: %s, value: %q}\n", name, value)
	}
	return Overlay(t, fmt.Sprintf(copyKustomization, c.Of), map[string]string{
		"merge.yaml": fmt.Sprintf(copyMerge, c.Name, settings.String()),
		"patch.yaml": fmt.Sprintf(copyPatch, c.Name, c.Patch),
	})
}

const copyKustomization = `resources: [deploy/%s]
patches:
  - {path: merge.yaml, target: {kind: Terraform}}
  - {path: patch.yaml, target: {kind: Terraform}}`

const copyPatch = `- {op: replace, path: /metadata/name, value: %s}
- {op: replace, path: /metadata/namespace, value: ` + Namespace + `}
%s`

// The JSON comments make kustomize merge the lists.
const copyMerge = `apiVersion: infra.contrib.fluxcd.io/v1alpha2
kind: Terraform
metadata:
  name: any
spec:
  path: .
  retryInterval: 15s
  sourceRef:
    name: %[1]s
  varsFrom: null
  runnerPodTemplate:
    spec:
      volumes: ` + mergeByName + `
        - name: tokenbroker-secret
          secret:
            secretName: %[1]s-token
      initContainers: ` + mergeByName + `
        - name: tokenbroker
          env: ` + mergeByName + `
            - {name: TOKENBROKER_DIR, value: /run/tokenbroker}
%[2]s`

const mergeByName = `# {"type": "array", "x-kubernetes-patch-strategy": "merge", "x-kubernetes-patch-merge-key": "name"}`
