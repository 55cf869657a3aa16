package check_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/check"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// Both are as kustomize rendered them in the first release, whose manifests must keep passing.
var (
	root = testkit.Read("testdata/released-root.yaml")
	job  = testkit.Read("testdata/released-job.yaml")
)

// A report is all the findings, and the number of subjects that passed.
type report struct {
	problems, warnings []string
	passed             int
}

func run(manifests string) (r report) {
	parseArgs := func(args []string) (string, string, error) { return append(args, "")[0], "", nil }
	for _, s := range check.Run([]check.Input{{Name: "in", Content: []byte(manifests)}}, parseArgs) {
		for _, f := range s.Findings {
			if said := f.Message + " " + f.Hint; f.Warning {
				r.warnings = append(r.warnings, said)
			} else {
				r.problems = append(r.problems, said)
			}
		}
		if s.Settings != nil && !s.Failed() {
			r.passed++
		}
	}
	return r
}

// edit replaces the first occurrence of each old text with the new one that follows it.
func edit(manifest string, pairs ...string) string {
	for pair := range slices.Chunk(pairs, 2) {
		if !strings.Contains(manifest, pair[0]) {
			panic("not in the manifest: " + pair[0])
		}
		manifest = strings.Replace(manifest, pair[0], pair[1], 1)
	}
	return manifest
}

func onRunner(variable string) string {
	return edit(root, "      env:\n", "      env:\n      - "+variable+"\n")
}

func onSidecar(variables ...string) string {
	const last = "        image: tokenbroker\n"
	return edit(root, last, "        - "+strings.Join(variables, "\n        - ")+"\n"+last)
}

func inTemplate(field string) string {
	return edit(root, "      volumes:\n", "      "+field+"\n      volumes:\n")
}

var throughHub = edit(onSidecar("{name: TOKENBROKER_ISSUER_KIND, value: hub}"),
	"        secret:\n", "        projected:\n          sources:\n          - serviceAccountToken:\n              path: token\n              audience: https://idm.example.com\n")

// unrendered is a root as its author writes it.
const unrendered = `apiVersion: infra.contrib.fluxcd.io/v1alpha2
kind: Terraform
metadata: {name: a}
spec:
  runnerPodTemplate:
    spec:
      initContainers:
        - name: tokenbroker
          env: [{name: TOKENBROKER_TARGETS, value: kubernetes}]
`

// withSettingsFile is a pod whose settings are in a ConfigMap.
const withSettingsFile = `apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data:
  tokenbroker.yaml: |
    issuer_url: https://idm.example.com
    subject_token_file: /secret/token
    targets:
      api: {url: "https://api.example.com"}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: a}
spec:
  jobTemplate:
    spec:
      template:
        spec:
          containers:
            - name: main
              image: registry.example.com/tokenbroker:v1
              args: [token, api]
              env: [{name: TOKENBROKER_CONFIG, value: /settings/tokenbroker.yaml}]
              volumeMounts: [{name: settings, mountPath: /settings}, {name: secret, mountPath: /secret}]
          volumes: [{name: settings, configMap: {name: settings}}, {name: secret, secret: {secretName: a}}]
`

func TestEachMistakeIsNamedAtItsLine(t *testing.T) {
	for name, c := range map[string]struct{ manifests, words, onLine string }{
		"a typo in a setting":         {edit(root, "KUBERNETES_URL", "KUBERNETES_ULR"), "did you mean TOKENBROKER_TARGET_KUBERNETES_URL", "_ULR"},
		"a typo in a secret's use":    {onSidecar("{name: TOKENBROKER_LOG_LEVL, valueFrom: {secretKeyRef: {name: a, key: b}}}"), "unknown variable", "LEVL"},
		"a wrong value":               {edit(root, "https://idm", "http://idm"), "https://", "ISSUER_URL"},
		"a missing setting":           {edit(root, "https://idm.example.com", `""`), "issuer_url is not set", "name: tokenbroker"},
		"settings without a label":    {unrendered, "not the label tokenbroker/sidecar", "name: tokenbroker"},
		"no component":                {edit(unrendered, "{name: a}", `{name: a, labels: {tokenbroker/sidecar: "true"}}`), "the component was not applied", "name: tokenbroker"},
		"the secret in the runner":    {edit(root, "\n      volumeMounts:\n", "\n      volumeMounts:\n      - {name: tokenbroker-secret, mountPath: /s}\n"), "can read the secret", "mountPath: /s"},
		"another runAsUser":           {inTemplate("securityContext: {runAsUser: 1000}"), "uid 1000 and the sidecar 65532", "1000"},
		"another sidecar user":        {edit(root, "runAsUser: 65532", "runAsUser: 1000"), "the same runAsUser", "apiVersion"},
		"TF_VAR":                      {onRunner("{name: TF_VAR_a, value: b}"), "varsFrom", "TF_VAR_a"},
		"TF_LOG":                      {onRunner("{name: TF_LOG, value: debug}"), "logs all its variables", "TF_LOG"},
		"KUBECONFIG":                  {onRunner("{name: KUBECONFIG, value: /a}"), "the runner's own client", "KUBECONFIG"},
		"KUBE_HOST":                   {onRunner("{name: KUBE_HOST, value: a}"), "the state backend", "KUBE_HOST"},
		"no restartPolicy":            {edit(root, "        restartPolicy: Always\n", ""), "restartPolicy: Always", "name: tokenbroker"},
		"no serve":                    {edit(root, "- serve", "- status"), "does not run `serve`", "name: tokenbroker"},
		"a token not for the hub":     {edit(throughHub, "audience: https://idm.example.com", "audience: hub"), "set its audience to the hub's url", "path: token"},
		"a typo in a ConfigMap":       {edit(withSettingsFile, "url: \"https", "ulr: \"https"), `tokenbroker.yaml:4: unknown setting "ulr"`, "name: main"},
		"a Job that never ends":       {edit(job, "        restartPolicy: Always\n", ""), "restartPolicy: Always", "name: tokenbroker"},
		"a field that v1alpha1 lacks": {edit(root, "v1alpha2", "v1alpha1", "\nspec:\n", "\nspec:\n  retryStrategy: StaticInterval\n"), "v1alpha1 has no retryStrategy", "retryStrategy"},
		"a kind in capitals":          {edit(root, "kind: Terraform", "kind: TERRAFORM"), "its kind is TERRAFORM", "kind:"},
		"a mistyped kind":             {edit(root, "kind: Terraform", "kind: Terrafrom"), "its kind is Terrafrom", "kind:"},
		"behind a merge key":          {edit(unrendered, "- name: tokenbroker", "- <<: [{a: b}, {name: tokenbroker}]"), "not the label", "<<"},
		"aliases in a circle":         {"kind: List\nitems: &a [*a]", "aliases expand too far", "*a"},
		"a kustomization":             {"apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\n", "kustomize build", "apiVersion"},
		"a build that failed":         {"", "nothing to check", ""},
		"broken YAML":                 {"apiVersion: v1\nkind: Secret\n\tstringData: hunter2\n", "not valid YAML", "hunter2"},
		"inside a List":               {"apiVersion: v1\nkind: List\nitems:\n- " + strings.ReplaceAll(unrendered, "\n", "\n  "), "not the label", "name: tokenbroker"},
		"saved on Windows":            {"\ufeff" + strings.ReplaceAll(unrendered, "\n", "\r\n"), "not the label", "name: tokenbroker"},
	} {
		t.Run(name, func(t *testing.T) {
			r := run(c.manifests)
			if len(r.problems) != 1 || r.passed != 0 {
				t.Fatalf("got %+v", r)
			}
			said := r.problems[0]
			line, _ := strconv.Atoi(strings.Split(said, ":")[1])
			testkit.WantIn(t, said, c.words)
			testkit.WantIn(t, strings.Split(c.manifests, "\n")[line-1], c.onLine)
			if strings.Contains(said, "hunter2") {
				t.Errorf("the input is quoted: %s", said)
			}
		})
	}
}

func TestWhatWorksPasses(t *testing.T) {
	const fromConfigMap = "        envFrom: [{configMapRef: {name: shared}}]\n        image:"
	withoutIssuer := edit(root, "        - name: TOKENBROKER_ISSUER_URL\n          value: https://idm.example.com\n", "", "        image:", fromConfigMap)
	for name, c := range map[string]struct{ manifests, warning string }{
		"the released root":       {root, "can read every Secret there"},
		"the released Job":        {job, "no registry has the image"},
		"a back-off":              {edit(root, "\nspec:\n", "\nspec:\n  retryStrategy: ExponentialBackoff\n"), "never tries the root again"},
		"v1alpha1":                {edit(root, "v1alpha2", "v1alpha1"), ""},
		"a uid that Flux fills":   {edit(root, "runAsUser: 65532", "runAsUser: ${UID}", "readOnly: true", "readOnly: ${RO}", "292", "${MODE}"), ""},
		"a file that Flux fills":  {edit(withSettingsFile, "idm.example.com", "idm.${DOMAIN}"), ""},
		"a settings file":         {withSettingsFile, ""},
		"a hook for the probe":    {edit(root, "startupProbe:", "lifecycle: {postStart: {exec: {command: [/tokenbroker, ready]}}}\n        livenessProbe:"), ""},
		"a root behind the hub":   {throughHub, ""},
		"a csi volume":            {edit(root, "        secret:\n", "        csi:\n"), ""},
		"the same other user":     {edit(inTemplate("securityContext: {runAsUser: 1000}"), "runAsUser: 65532", "runAsUser: 1000"), ""},
		"a value from a Secret":   {edit(root, "value: https://idm.example.com", "valueFrom: {secretKeyRef: {name: a, key: b}}"), ""},
		"a value that Flux fills": {edit(root, "https://idm.example.com", "https://idm.${DOMAIN}", `value: "true"`, "value: ${INSTALL}"), ""},
		"a value from envFrom":    {withoutIssuer, "issuer_url is not set"},
		"other objects beside it": {root + "---\nkind: Deployment\nspec: {template: 1}\n---\nkind: Terraform\nspec: {path: a}\n", ""},
	} {
		t.Run(name, func(t *testing.T) {
			r := run(c.manifests)
			if len(r.problems) != 0 || r.passed != 1 || strings.Contains(fmt.Sprint(r.warnings), "set retryStrategy") {
				t.Fatalf("got %+v", r)
			}
			testkit.WantIn(t, fmt.Sprint(r.warnings), c.warning)
		})
	}
}

func TestAllProblemsAreListed(t *testing.T) {
	twice := edit(onRunner("{name: TF_LOG, value: debug}"), "https://idm", "http://idm", "https://kubernetes", "ftp://kubernetes")
	if r := run(twice + "---\n" + unrendered + "---\n" + job); len(r.problems) != 4 || r.passed != 1 {
		t.Fatalf("got %+v", r)
	}
}

func FuzzRun(f *testing.F) {
	for _, seed := range []string{root, job, unrendered, withSettingsFile, release, "targets: {a: }", "kind: List\nitems: &a [*a]"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input string) {
		r := run(input)
		for _, said := range append(r.problems, r.warnings...) {
			if strings.ContainsAny(said, "\x1b\r\n") {
				t.Fatalf("got %q", said)
			}
		}
	})
}

// BenchmarkKeysInAConfigMap shows that ten times the keys take ten times as long.
func BenchmarkKeysInAConfigMap(b *testing.B) {
	for _, keys := range []int{5_000, 50_000} {
		var data strings.Builder
		for i := range keys {
			fmt.Fprintf(&data, "  key-%d: value\n", i)
		}
		manifests := edit(withSettingsFile, "data:\n", "data:\n"+data.String())
		b.Run(fmt.Sprint(keys), func(b *testing.B) {
			for b.Loop() {
				if r := run(manifests); r.passed != 1 {
					b.Fatal(r)
				}
			}
		})
	}
}
