package tofu_test

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
)

// twoClusters has the target's cluster, and another that a root may name. The other
// trusts our tokens too, so that its audit log would show one that reached it.
type twoClusters struct {
	ours, other *harness.Cluster
	// settings are the broker's, and theirToken is a login at the other cluster.
	settings   []string
	theirToken string
	apis       map[string]harness.API
}

func startTwoClusters(t *testing.T) twoClusters {
	issuer := harness.StartIssuer(t)
	apiToken := issuer.Grant(harness.Writer, "kubernetes")
	options := harness.ClusterOptions{Authentication: issuer.Site.Authentication(t, "kubernetes")}
	w := twoClusters{ours: harness.StartCluster(t, options), other: harness.StartCluster(t, options)}
	w.settings = append(issuer.Site.Env(t, apiToken), "TOKENBROKER_TARGETS=kubernetes",
		"TOKENBROKER_TARGET_KUBERNETES_URL="+w.ours.URL, "TOKENBROKER_TARGET_KUBERNETES_CA_FILE="+w.ours.CAFile)
	for _, cluster := range []*harness.Cluster{w.ours, w.other} {
		cluster.Admin(t, "create", "clusterrolebinding", "all", "--clusterrole=cluster-admin", "--group=system:authenticated").Output(t)
	}
	w.theirToken = w.other.ServiceAccountToken(t, "default", "theirs")
	w.apis = map[string]harness.API{"ours": w.ours.API(w.ours.ServiceAccountToken(t, "default", "test")), "other": w.other.API(w.theirToken)}
	return w
}

// A rootCase is a root that writes an object with the case's own name.
type rootCase struct {
	name, root string
	// backendConfig is given to init, and env to every call.
	backendConfig string
	env           []string
	// inPod runs it with a ServiceAccount of the other cluster.
	inPod bool
	// wantIn is the cluster that gets the object: "ours", "other", or "neither" for
	// a root that only reads. Empty means that the run must fail and write nothing.
	wantIn string
	// wantWords are in what it prints.
	wantWords string
}

const (
	dropOurPath = "TOKENBROKER_TARGET_KUBERNETES_VARIABLES=KUBE_CONFIG_PATH=none"
	noCluster   = "TOKENBROKER_TARGET_KUBERNETES_PROVIDER=generic"
	theirLogin  = "host = \"$HOST\"\ntoken = \"$TOKEN\"\n"
	theirCA     = "cluster_ca_certificate = file(\"$CA\")\n"
	// OpenTofu allows no function in a backend.
	theirCAText = "cluster_ca_certificate = $CA_TEXT\n"
	theirFiles  = "config_paths = [\"$FILE\"]\n"
	// Only OpenTofu can work this host out, so only the plugin can refuse it.
	computedHost = "host = lower(local.host)\n"
)

func backend(arguments string) string {
	return "terraform {\nbackend \"kubernetes\" {\nsecret_suffix = \"$NAME\"\n" + arguments + "\n}\n}\n"
}

func provider(arguments string) string {
	return "provider \"kubernetes\" {\n" + arguments + "\n}\n" + configMap
}

const configMap = "resource \"kubernetes_config_map_v1\" \"a\" {\nmetadata { name = \"$NAME\" }\n}\n"

func helm(arguments string) string {
	return "provider \"helm\" {\nkubernetes = {\n" + arguments + "\n}\n}\nresource \"helm_release\" \"a\" {\nname = \"$NAME\"\nchart = \"./chart\"\n}\n"
}

// remoteState fails unless it finds the output that only the other cluster's state has.
func remoteState(suffix, arguments string) string {
	return "data \"terraform_remote_state\" \"a\" {\nbackend = \"kubernetes\"\nconfig = {\nsecret_suffix = \"" + suffix + "\"\n" + arguments +
		"\n}\n}\noutput \"found\" { value = data.terraform_remote_state.a.outputs.word }\n"
}

var rootCases = []rootCase{
	{name: "empty-provider", root: provider(""), wantIn: "ours"},
	{name: "provider-host", root: provider("host = \"$HOST\"\n" + theirCA), wantWords: "has no login of its own"},
	{name: "provider-local-host", root: provider("host = local.host\n" + theirCA), wantWords: "has no login of its own"},
	{name: "provider-own-context", root: provider(`config_context = "nas"`), env: []string{"KUBE_CONFIG_PATH=$FILE"}, wantWords: "which is no target"},
	{name: "provider-computed-host", root: provider(computedHost + theirCA), wantWords: "getting credentials"},
	{name: "provider-login", root: provider(theirLogin + theirCA), wantIn: "other"},
	{name: "provider-login-cured", root: provider(theirLogin + theirCA + `config_path = ""`), inPod: true, wantIn: "other"},
	{name: "provider-login-no-ca", root: provider(theirLogin), wantWords: `add config_path = ""`},
	{name: "provider-exec", root: provider("host = \"$HOST\"\n" + theirCA + "exec {\napi_version = \"client.authentication.k8s.io/v1\"\ncommand = \"$PLUGIN\"\n}"), wantIn: "other"},
	{name: "provider-path", root: provider(`config_path = "$FILE"`), wantIn: "other"},
	{name: "provider-paths", root: provider(theirFiles), wantWords: "variables: {KUBE_CONFIG_PATH: none}"},
	{name: "provider-paths-cured", root: provider(theirFiles), env: []string{dropOurPath}, wantIn: "other"},
	{name: "provider-no-path-in-pod", root: provider(`config_path = ""`), inPod: true, wantWords: "would act as the pod's ServiceAccount"},

	{name: "helm-paths", root: helm(theirFiles), wantWords: "sets config_paths"},
	{name: "helm-paths-cured", root: helm(theirFiles), env: []string{dropOurPath}, wantIn: "other"},
	{name: "helm-computed-host", root: helm(computedHost + theirCA), wantWords: "getting credentials"},
	{name: "helm-login", root: helm(theirLogin + theirCA + `config_path = ""`), wantIn: "other"},

	{name: "state-through-us", root: backend(""), wantIn: "ours"},
	{name: "state-paths", root: backend(theirFiles), wantWords: "sets config_paths"},
	{name: "state-paths-flag", root: backend(""), backendConfig: theirFiles, wantWords: "with -backend-config"},
	{name: "state-paths-cured", root: backend(theirFiles), env: []string{dropOurPath}, wantIn: "other"},
	{name: "state-path", root: backend(""), backendConfig: `config_path = "$FILE"`, wantIn: "other"},
	{name: "state-path-variable", root: backend(""), env: []string{"KUBE_CONFIG_PATH=$FILE"}, wantWords: "takes its cluster from your KUBE_CONFIG_PATH"},
	{name: "state-paths-variable", root: backend(""), env: []string{"KUBE_CONFIG_PATHS=$FILE"}, wantWords: "KUBE_CONFIG_PATHS"},
	{name: "state-host", root: backend("host = \"$HOST\"\n" + theirCAText), wantWords: "has no login of its own"},
	{name: "state-computed-host", root: backend(computedHost + theirCAText), wantWords: "is not given to"},
	{name: "state-login", root: backend(theirLogin + theirCAText), wantIn: "other"},
	{name: "state-login-insecure", root: backend(theirLogin + "insecure = true"), wantWords: `add config_path = "no-such-file"`},
	{name: "state-login-insecure-cured", root: backend(theirLogin + "insecure = true\nconfig_path = \"no-such-file\""), wantIn: "other"},

	{name: "state-in-cluster", root: backend("in_cluster_config = true"), inPod: true, wantIn: "other"},
	{name: "state-unnamed-in-pod", root: backend(""), inPod: true, wantWords: "would move from the pod's own"},
	{name: "state-no-target", root: backend(""), inPod: true, env: []string{noCluster}, wantIn: "other"},
	{name: "state-paths-no-target", root: backend(theirFiles), env: []string{noCluster}, wantIn: "other"},

	{name: "remote-paths", root: remoteState("$NAME", theirFiles), wantWords: "sets config_paths"},
	{name: "remote-unnamed-in-pod", root: remoteState("absent", ""), inPod: true, wantWords: "set in_cluster_config = true"},
}

func TestRootThatNamesAnotherCluster(t *testing.T) {
	w := startTwoClusters(t)
	w.ours.AwaitTrust(t, strings.TrimSpace(w.tokenbroker(t, "token", "kubernetes").Output(t)))
	for _, c := range rootCases {
		t.Run("run/"+c.name, func(t *testing.T) {
			w.try(t, c, "run-"+c.name, func(env []string) harness.Command {
				return w.tokenbroker(t, "run", "--", harness.SharedTool(t, "tofu")).WithEnv(env...)
			})
		})
		// The providers are slow to start, and the three ways differ only over the state.
		if !strings.HasPrefix(c.name, "state-") {
			continue
		}
		t.Run("wrapper/"+c.name, func(t *testing.T) {
			w.try(t, c, "wrapper-"+c.name, func(env []string) harness.Command { return w.wrapper(t, env) })
		})
		t.Run("env/"+c.name, func(t *testing.T) {
			w.try(t, c, "env-"+c.name, func(env []string) harness.Command { return w.afterEnv(t, env) })
		})
	}

	t.Run("the wrapper with no Kubernetes target", func(t *testing.T) {
		wrapper := func(env []string) harness.Command { return w.wrapper(t, append(env, noCluster)) }
		shared := strings.ReplaceAll(backend(""), "$NAME", "shared") + "output \"word\" { value = \"theirs\" }\n"
		w.try(t, rootCase{root: shared + configMap, inPod: true, wantWords: "would act as the pod's ServiceAccount"}, "runner", wrapper)
		w.try(t, rootCase{root: shared, inPod: true, wantIn: "other"}, "shared", wrapper)
		w.try(t, rootCase{root: remoteState("shared", ""), inPod: true, wantIn: "neither", wantWords: `found = "theirs"`}, "reader", wrapper)
	})

	t.Run("kubectl", func(t *testing.T) { w.tryKubectl(t) })

	// A request of our own comes last, so that the log is complete.
	w.other.Admin(t, "create", "configmap", "last").Output(t)
	w.other.AwaitAudit(t, "create", "configmaps", "last")
	for _, event := range w.other.Audit(t) {
		if strings.HasPrefix(event.User.Username, "kanidm:") || event.ResponseStatus.Code == http.StatusUnauthorized {
			t.Errorf("the other cluster saw our token: %+v", event)
		}
	}
}

func (w twoClusters) tokenbroker(t *testing.T, args ...string) harness.Command {
	return harness.Command{Path: harness.Tokenbroker(t), Args: args, Env: w.settings}.WithEnv("TOKENBROKER_DIR=" + harness.TempDir(t))
}

func (w twoClusters) wrapper(t *testing.T, env []string) harness.Command {
	broker := harness.StartBroker(t, "", append(append([]string{"TOKENBROKER_INSTALL=true"}, w.settings...), env...)...)
	searchPath := filepath.Dir(harness.SharedTool(t, "tofu")) + ":" + os.Getenv("PATH")
	return harness.Command{Path: filepath.Join(broker.Dir, "bin", "tofu"), Env: env}.WithEnv("PATH=" + searchPath)
}

// afterEnv is OpenTofu in a shell that has taken the variables in another folder, with no broker running.
func (w twoClusters) afterEnv(t *testing.T, env []string) harness.Command {
	shell := w.tokenbroker(t).WithEnv(env...).WithEnv("PATH=" + filepath.Dir(harness.SharedTool(t, "tofu")) + ":" + os.Getenv("PATH"))
	shell.Path, shell.Args = "/bin/sh", []string{"-ec", `variables=$("$0" env); eval "$variables"; exec tofu "$@"`, shell.Path}
	return shell
}

// try runs init and apply, and then looks for the name in both clusters.
func (w twoClusters) try(t *testing.T, c rootCase, name string, launcher func(env []string) harness.Command) {
	plugin := harness.TempFile(t, "plugin", fmt.Sprintf("#!/bin/sh\necho '{\"kind\":\"ExecCredential\",\"apiVersion\":\"client.authentication.k8s.io/v1\",\"status\":{\"token\":%q}}'\n", w.theirToken))
	if err := os.Chmod(plugin, 0o755); err != nil {
		t.Fatal(err)
	}
	fill := strings.NewReplacer("$NAME", name, "$HOST", w.other.URL, "$TOKEN", w.theirToken, "$PLUGIN", plugin,
		"$CA_TEXT", fmt.Sprintf("%q", w.other.CA), "$CA", w.other.CAFile, "$FILE", w.other.KubeconfigFor(t, w.theirToken)).Replace
	root := harness.TempDir(t)
	harness.WriteFile(t, root, "main.tf", fill(c.root+"\nlocals { host = \"$HOST\" }\n"))
	harness.WriteFile(t, root, "backend.hcl", fill(c.backendConfig))
	harness.WriteFile(t, root, "chart/Chart.yaml", "{apiVersion: v2, name: example, version: 1.0.0}")

	var env []string
	for _, variable := range c.env {
		env = append(env, fill(variable))
	}
	tofu := launcher(env).WithEnv(harness.Tofu(t, root).Env...).With("-chdir=" + root)
	if c.inPod {
		tofu = tofu.Under(w.pod(t))
	}
	initialize := tofu.With("init")
	if c.backendConfig != "" {
		initialize = initialize.With("-backend-config", "backend.hcl")
	}
	result := initialize.Run(t)
	if result.ExitCode == 0 {
		result = tofu.With("apply", "-auto-approve").Run(t)
	}
	output := result.Stdout + result.Stderr
	if (c.wantIn == "") == (result.ExitCode == 0) {
		t.Errorf("exit code %d:\n%s", result.ExitCode, output)
	}
	harness.WantIn(t, output, c.wantWords)
	for which, api := range w.apis {
		objects := api.Call(t, http.MethodGet, "/api/v1/namespaces/default/configmaps", "") + api.Call(t, http.MethodGet, "/api/v1/namespaces/default/secrets", "")
		if has := strings.Contains(objects, name+`"`); has != (c.wantIn == which) {
			t.Errorf("in %s: %v, after:\n%s", which, has, output)
		}
	}
}

// pod starts a command with the files and the variables of a pod in the other cluster.
func (w twoClusters) pod(t *testing.T) harness.Command {
	if runtime.GOOS != "linux" {
		t.Skip("a ServiceAccount's files can be put in place only on Linux")
	}
	account := harness.TempDir(t)
	harness.WriteFile(t, account, "token", w.theirToken)
	harness.WriteFile(t, account, "ca.crt", string(w.other.CA))
	address, _ := url.Parse(w.other.URL)
	return harness.Command{
		Path: harness.Tool(t, "unshare"),
		Args: []string{"--map-root-user", "--mount", "sh", "-ec",
			`mount -t tmpfs tmpfs /run; mkdir -p /run/secrets/kubernetes.io; cp -r "$0" /run/secrets/kubernetes.io/serviceaccount; exec "$@"`, account},
		Env: []string{"KUBERNETES_SERVICE_HOST=" + address.Hostname(), "KUBERNETES_SERVICE_PORT=" + address.Port()},
	}
}

func (w twoClusters) tryKubectl(t *testing.T) {
	broker := harness.StartBroker(t, "", w.settings...)
	// kubeadm calls every cluster kubernetes.
	theirs := harness.TempFile(t, "config", fmt.Sprintf(`{apiVersion: v1, kind: Config,
clusters: [{name: kubernetes, cluster: {server: %q, certificate-authority: %q}}], users: [{name: kubernetes, user: {token: %q}}]}`,
		w.other.URL, w.other.CAFile, w.theirToken))
	kubectl := harness.Kubectl(t, theirs+":"+broker.Kubeconfig(), "--context=kubernetes")
	kubectl.With("create", "configmap", "merged").Output(t)
	if user := w.ours.AwaitAudit(t, "create", "configmaps", "merged").User; user.Username != "kanidm:tofu-k8s" {
		t.Errorf("kubectl acted as %+v", user)
	}
	kubectl.With("--cluster=kubernetes", "get", "--raw=/api").Run(t).WantExit(t, 1, "is not given to "+w.other.URL)
	kubectl.With("--server="+w.other.URL, "--insecure-skip-tls-verify", "get", "--raw=/api").Run(t).WantExit(t, 1, "is not given to")

	// The release wrote no provideClusterInfo, and gave all three entries the target's name.
	released := harness.TempFile(t, "saved", fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: kubernetes,
clusters: [{name: kubernetes, cluster: {server: %q, certificate-authority: %q}}],
contexts: [{name: kubernetes, context: {cluster: kubernetes, user: kubernetes}}],
users: [{name: kubernetes, user: {exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never,
  command: %q, args: [exec-credential, kubernetes, --dir, %q, --socket-only]}}}]}`, w.ours.URL, w.ours.CAFile, harness.Tokenbroker(t), broker.Dir))
	if user := harness.WhoAmI(t, harness.Kubectl(t, released)); user.Username != "kanidm:tofu-k8s" {
		t.Errorf("with a released kubeconfig, kubectl acted as %+v", user)
	}
}
