package hubnode_test

import (
	"cmp"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/e2e/internal/platform"
)

// objects parses manifests, and gives each a key like "Role tofu-k8s/tf-runner".
func objects(t *testing.T, manifests string) map[string]*yaml.Node {
	t.Helper()
	byKey := map[string]*yaml.Node{}
	for decoder := yaml.NewDecoder(strings.NewReader(manifests)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return byKey
		} else if err != nil {
			t.Fatal(err)
		}
		if o := document.Content[0]; o.Kind == yaml.MappingNode {
			byKey[text(o, "kind")+" "+text(o, "metadata", "namespace")+"/"+text(o, "metadata", "name")] = o
		}
	}
}

// text is the part of an object at a path, on one line. Keys are sorted, and so are lists of named things.
func text(node *yaml.Node, path ...string) string {
	if node == nil {
		return ""
	}
	var parts []string
	switch node.Kind {
	case yaml.MappingNode:
		for pair := range slices.Chunk(node.Content, 2) {
			if len(path) > 0 && pair[0].Value == path[0] {
				return text(pair[1], path[1:]...)
			}
			parts = append(parts, pair[0].Value+": "+text(pair[1]))
		}
		if slices.Sort(parts); len(path) == 0 {
			return "{" + strings.Join(parts, ", ") + "}"
		}
	case yaml.SequenceNode:
		items := slices.Clone(node.Content)
		slices.SortStableFunc(items, func(a, b *yaml.Node) int { return cmp.Compare(text(a, "name"), text(b, "name")) })
		for _, item := range items {
			parts = append(parts, text(item))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	default:
		if len(path) == 0 {
			return strings.Replace(node.Value, "0444", "292", 1) // A file mode may be written either way.
		}
	}
	return ""
}

func wantSame(t *testing.T, key string, got, want map[string]*yaml.Node, path ...string) {
	t.Helper()
	if got, want := text(got[key], path...), text(want[key], path...); got != want {
		t.Errorf("%s %v is\n%s, want\n%s", key, path, got, want)
	}
}

func TestChartEqualsTheKustomizations(t *testing.T) {
	chart := objects(t, templateOf(t, "tokenbroker", "tokenbroker", platform.ChartValues(t),
		"{image: {tag: v1}, roots: {k8s-config: {namespace: tofu-k8s}}}").Output(t))
	own := objects(t, platform.Overlay(t, "resources: [root.yaml]\ncomponents: [deploy/hub/component]",
		map[string]string{
			"root.yaml": `apiVersion: infra.contrib.fluxcd.io/v1alpha2
kind: Terraform
metadata: {name: k8s-config, namespace: tofu-k8s, labels: {tokenbroker/sidecar: "true"}}`,
		}))
	const root = "Terraform tofu-k8s/k8s-config"
	harness.WantIn(t, text(own[root], "spec", "runnerPodTemplate"), "--stay-up")
	wantSame(t, root, chart, own, "spec", "runnerPodTemplate")

	namespace := objects(t, platform.Render(t, "namespaces/k8s"))
	for key := range namespace {
		for _, path := range [][]string{{"kind"}, {"metadata", "labels"}, {"spec"}, {"rules"}, {"roleRef"}} {
			wantSame(t, key, chart, namespace, path...)
		}
		harness.WantIn(t, text(chart[key], "metadata", "annotations"), "helm.sh/resource-policy: keep")
	}
}

func TestReleasedValuesKeepTheirMeaning(t *testing.T) {
	released := objects(t, harness.ReadFile(t, "testdata/released-hub.yaml"))
	now := objects(t, templateOf(t, "tokenbroker", "tokenbroker", harness.ReadFile(t, "testdata/released-values.yaml")).
		Output(t))
	// These are all that the chart has added since, and more memory.
	added := strings.NewReplacer(
		"value: 96MiB", "value: 48MiB", "{memory: 128Mi}", "{memory: 64Mi}",
		", {name: TOKENBROKER_CONFIG, value: /etc/tokenbroker/hub.yaml}", "",
		", {mountPath: /run/tokenbroker, name: socket}", "",
		", {emptyDir: {medium: Memory, sizeLimit: 1Mi}, name: socket}", "",
		", {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}", "")
	for key, object := range now {
		if got, want := added.Replace(text(object)), text(released[key]); got != want {
			t.Errorf("%s is\n%s, want\n%s", key, got, want)
		}
	}
	if len(now) != len(released) {
		t.Errorf("there are %d objects, want %d", len(now), len(released))
	}
}

func TestValuesReachTheirObjects(t *testing.T) {
	const root = "Terraform tofu-k8s-config/k8s-config"
	for name, c := range map[string]struct {
		values, key    string
		holds, without []string
	}{
		"a root's grant names its pod": {"", "ConfigMap auth/hub",
			[]string{"pod: k8s-config-tf-runner", "secret: hub-state", "keeper:"}, []string{"tls_cert_file"}},
		"a certificate from a Secret": {"tls: {secretName: mine}", "Deployment auth/hub", []string{"secretName: mine"},
			nil},
		"the released memory limit": {"resources: {limits: {memory: 64Mi}}", "Deployment auth/hub",
			[]string{"value: 48MiB"}, nil},
		"an entry that is null": {"roots: {k8s-config: null}", "ConfigMap auth/hub", nil, []string{"k8s-config"}},
		"lists are merged by name": {`roots: {k8s-config: {spec: {retryInterval: 9m, runnerPodTemplate: {spec: {
  env: [{name: PATH, value: /mine}, {name: A, value: b}], securityContext: {runAsUser: 1000},
  initContainers: [{name: tokenbroker, env: [{name: HTTPS_PROXY, value: c}], resources: {limits: {memory: 1Gi}}}]}}}}}`,
			root,
			[]string{
				"{name: PATH, value: /mine}", "{name: A, value: b}", "KUBE_CONFIG_PATH", "HTTPS_PROXY",
				"TOKENBROKER_DIR",
				"{limits: {memory: 1Gi}, requests:", "runAsNonRoot: true, runAsUser: 1000", "retryInterval: 9m",
				"--stay-up",
			}, []string{"/run/tokenbroker/bin:"}},
		"a suspended root stays": {"roots: {k8s-config: {spec: {suspend: true}}}", root,
			[]string{"resource-policy: keep"}, nil},
		"any other is deleted": {"", root, []string{"audience: https://hub.auth.svc"}, []string{"keep"}},
		"a source of its own": {"roots: {k8s-config: {source: {url: 'ssh://git@git.example.com/a/b'}}}",
			"GitRepository tofu-k8s-config/iac", []string{"spec: {interval: 1m, url: ssh://git@git.example.com/a/b}"},
			nil},
		"a Secret for every root": {"rootSecrets: {iac: {stringData: {password: \"a\\n'\"}}}",
			"Secret tofu-vault-config/iac",
			[]string{"password: YQon"}, nil},
		"another controller": {"controller: {namespace: iac}", "NetworkPolicy tofu-k8s-config/tf-runner",
			[]string{"metadata.name: iac"}, []string{"flux-system"}},
		"the ports that the settings name": {`{env: [{name: HTTPS_PROXY, value: "http://user:1@proxy:3128"}], settings: {
  issuer_url: "https://idm.example.com:9443/", targets: {forgejo: {url: "http://forge", allow_http: true}},
  hub: {callers: {ci: {kind: oidc, issuer_url: "https://[2001:db8::1]:3000/api/actions"}}}}}`, "NetworkPolicy auth/hub",
			[]string{"port: 9443,", "port: 3128,", "port: 3000,", "port: 80,", "port: 443,"},
			[]string{"port: 1,", "port: 0,"}},
		"jobs outside the cluster": {guideBlock(t, "yaml", "ipBlock"), "Service auth/hub",
			[]string{"externalTrafficPolicy: Local", "port: 8443,", "port: 443,"}, nil},
		"an address as the hub's name": {
			`{settings: {hub: {url: "https://192.0.2.1"}}, tls: {certManager: {issuerRef: {name: private}}}}`,
			"Certificate auth/hub", []string{"ipAddresses: [192.0.2.1]", "secretName: tokenbroker-tls"},
			[]string{"dnsNames"}},
		"OpenShift": {"podSecurityContext: {runAsUser: null, runAsGroup: null, fsGroup: null}", "Deployment auth/hub",
			[]string{"runAsNonRoot: true"}, []string{"65532"}},
	} {
		t.Run(name, func(t *testing.T) {
			object := text(objects(t, template(t, c.values).Output(t))[c.key])
			harness.WantIn(t, object, append(c.holds, "kind: ")...)
			for _, words := range c.without {
				if strings.Contains(object, words) {
					t.Errorf("%q is in %s", words, object)
				}
			}
		})
	}
}

// A real API server judges what the values above make, and the pod that the controller would make of a root.
func TestRenderedObjectsAreValid(t *testing.T) {
	cluster := harness.StartCluster(t, harness.ClusterOptions{})
	platform.InstallResources(t, cluster)
	cluster.Admin(t, "create", "namespace", "auth").Output(t)
	cluster.Apply(t, template(t, guideBlock(t, "yaml", "ipBlock")+"rootSecrets: {iac: {stringData: {a: b}}}").Output(t))
	root := cluster.Admin(t, "get", "terraform", "k8s-config", "--namespace=tofu-k8s-config", "--output=json").Output(t)
	create := cluster.Admin(t, "create", "--dry-run=server", "--validate=strict", "--filename=-")
	create.Stdin = harness.Decode[platform.Resource](t, root).RunnerPod()
	create.Run(t).WantExit(t, 0, "created")
}
