package deploy_test

import (
	"cmp"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

const podUID = 65532

type podManifest struct {
	Metadata struct{ Namespace string }
	Spec     struct {
		ServiceAccountName         string
		InitContainers, Containers []container
		Volumes                    []struct {
			Name   string
			Secret *struct {
				SecretName  string
				DefaultMode fs.FileMode
			}
			ConfigMap *struct{ Name string }
		}
	}
}

type container struct {
	Command, Args []string
	WorkingDir    string
	Env           []struct{ Name, Value string }
	VolumeMounts  []mount
	StartupProbe  struct{ Exec struct{ Command []string } }
}

type mount struct {
	Name, MountPath string
	ReadOnly        bool
}

// A node plays the kubelet: each container gets a read-only root of its own,
// with only the mounts and variables of its manifest.
type node struct {
	cluster *harness.Cluster
	// addresses maps those in the manifests to the test's servers.
	addresses *strings.Replacer
	// roots stands in for the public CAs of the image.
	roots string
}

// A pod has a running sidecar that has passed its probe.
type pod struct {
	node
	manifest podManifest
	sidecar  *harness.Process
	volumes  map[string]string
	account  string
}

func (n node) start(t *testing.T, manifest string) *pod {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("containers need Linux")
	}
	p := &pod{node: n, manifest: harness.Decode[podManifest](t, manifest), volumes: map[string]string{}, account: harness.TempDir(t)}
	namespace, spec := p.manifest.Metadata.Namespace, p.manifest.Spec
	harness.WriteFile(t, p.account, "token", n.cluster.ServiceAccountToken(t, namespace, spec.ServiceAccountName))
	harness.WriteFile(t, p.account, "ca.crt", string(n.cluster.CA))
	harness.WriteFile(t, p.account, "namespace", namespace)
	for _, volume := range spec.Volumes {
		dir := harness.TempDir(t)
		p.volumes[volume.Name] = dir
		get := n.cluster.Admin(t, "get", "--namespace", namespace, "--ignore-not-found", "--output=jsonpath={.data}")
		switch {
		case volume.Secret != nil:
			for key, value := range harness.Decode[map[string][]byte](t, cmp.Or(get.With("secret", volume.Secret.SecretName).Output(t), "{}")) {
				testkit.Check(t, os.Chmod(harness.WriteFile(t, dir, key, string(value)), volume.Secret.DefaultMode))
			}
		case volume.ConfigMap != nil:
			for key, value := range harness.Decode[map[string]string](t, get.With("configmap", volume.ConfigMap.Name).Output(t)) {
				harness.WriteFile(t, dir, key, value)
			}
		default:
			testkit.Check(t, os.Chmod(dir, 0o777))
		}
	}

	sidecar := spec.InitContainers[0]
	image := p.container(t, sidecar, "--ro-bind", harness.Tokenbroker(t), "/tokenbroker")
	p.sidecar = image.With("/tokenbroker").With(sidecar.Args...).Start(t)
	// One call, with no pause before it.
	image.With(sidecar.StartupProbe.Exec.Command...).Output(t)
	return p
}

// container returns a command that lacks only the program to run in the container.
func (p *pod) container(t *testing.T, c container, image ...string) harness.Command {
	t.Helper()
	id := strconv.Itoa(podUID)
	command := harness.Command{Path: harness.SharedTool(t, "bwrap"), UID: podUID, Args: []string{
		"--die-with-parent", "--unshare-user", "--uid", id, "--gid", id, "--dev", "/dev", "--proc", "/proc",
		"--ro-bind", p.account, "/var/run/secrets/kubernetes.io/serviceaccount",
		"--ro-bind", harness.TempFile(t, "roots.pem", p.roots), "/etc/ssl/certs/ca-certificates.crt",
		"--ro-bind", harness.TempFile(t, "hosts", "127.0.0.1 localhost\n"), "/etc/hosts",
	}}.With(image...)
	for _, m := range c.VolumeMounts {
		command = command.With(map[bool]string{true: "--ro-bind", false: "--bind"}[m.ReadOnly], p.volumes[m.Name], m.MountPath)
	}
	host, port, _ := net.SplitHostPort(strings.TrimPrefix(p.cluster.URL, "https://"))
	command = command.WithEnv("HOME=/home/runner", "KUBERNETES_SERVICE_HOST="+host, "KUBERNETES_SERVICE_PORT="+port)
	for _, variable := range c.Env {
		command = command.WithEnv(variable.Name + "=" + p.addresses.Replace(variable.Value))
	}
	return command.With("--remount-ro", "/", "--chdir", cmp.Or(c.WorkingDir, "/"), "--")
}

// main is the pod's own container, on this machine's shell and git, with OpenTofu in /usr/local/bin.
func (p *pod) main(t *testing.T, workingDir string) harness.Command {
	t.Helper()
	tofurc := harness.TempFile(t, "tofurc", strings.ReplaceAll(harness.ReadFile(t, harness.TofuConfig(t)), harness.SharedDir(), "/shared"))
	image := []string{"--ro-bind", tofurc, "/tofurc", "--ro-bind", harness.Build(t, "e2e/deploy/runner"), "/runner"}
	for _, dir := range []string{"/usr", "/bin", "/lib", "/lib64", "/etc/alternatives"} {
		image = append(image, "--ro-bind-try", dir, dir)
	}
	image = append(image, "--ro-bind", filepath.Dir(harness.SharedTool(t, "tofu")), "/usr/local/bin",
		"--ro-bind", harness.SharedDir(), "/shared", "--setenv", "TF_CLI_CONFIG_FILE", "/tofurc")
	c := p.manifest.Spec.Containers[0]
	c.WorkingDir = cmp.Or(c.WorkingDir, workingDir)
	return p.container(t, c, image...)
}
