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

func run(manifests string) check.Report {
	return check.Run([]check.Input{{Name: "in", Content: []byte(manifests)}}, check.Options{
		ParseArgs: func(args []string) (check.Invocation, error) {
			return check.Invocation{Subcommand: append(args, "")[0]}, nil
		},
	})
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
	const secretVolume = "      - name: tokenbroker-secret\n"
	for name, c := range map[string]struct{ manifests, words, onLine string }{
		"a typo in a setting":      {edit(root, "KUBERNETES_URL", "KUBERNETES_ULR"), "did you mean TOKENBROKER_TARGET_KUBERNETES_URL", "_ULR"},
		"a typo in a secret's use": {onSidecar("{name: TOKENBROKER_LOG_LEVL, valueFrom: {secretKeyRef: {name: a, key: b}}}"), "unknown variable", "LEVL"},
		"a wrong value":            {edit(root, "https://idm", "http://idm"), "https://", "ISSUER_URL"},
		"a missing setting":        {edit(root, "https://idm.example.com", `""`), "issuer_url is not set", "name: tokenbroker"},
		"a value that is no text":  {edit(root, `value: "true"`, "value: true"), "put it in quotes", "value: true"},
		"settings without a label": {unrendered, "not the label tokenbroker/sidecar", "name: tokenbroker"},
		"no component":             {edit(unrendered, "{name: a}", `{name: a, labels: {tokenbroker/sidecar: "true"}}`), "the component was not applied", "name: tokenbroker"},
		"a label that is no text":  {edit(root, `sidecar: "true"`, "sidecar: true"), "put it in quotes", "sidecar: true"},
		"a sidecar in containers":  {edit(root, "initContainers:", "containers:"), "under initContainers", "name: tokenbroker"},
		"imagePullSecrets":         {inTemplate("imagePullSecrets: [{name: a}]"), "ServiceAccount", "kind:"},
		"two sources":              {edit(root, secretVolume, secretVolume+"        csi: {driver: a}\n"), "more than one source (csi, secret)", "tokenbroker-secret"},
		"no Secret named":          {edit(root, "          secretName: k8s-config-token\n", ""), "secret.secretName", "tokenbroker-secret"},
		"no such volume":           {edit(root, secretVolume, "      - name: other\n"), "which the pod lacks", "tokenbroker-secret"},
		"the controller's volume":  {edit(root, secretVolume, "      - {name: temp, emptyDir: {}}\n"+secretVolume), `two volumes named "temp"`, "name: temp"},
		"the controller's mount":   {edit(root, "\n      volumeMounts:\n", "\n      volumeMounts:\n      - {name: home, mountPath: /tmp}\n"), "two mounts at /tmp", "/tmp"},
		"an unreadable Secret":     {edit(root, "292", "0400"), "defaultMode to 0444", "tokenbroker-secret"},
		"an empty volume":          {edit(root, "        secret:\n", "        emptyDir:\n"), "no other container fills it", "SUBJECT_TOKEN_FILE"},
		"a file on no volume":      {edit(root, "tokenbroker/token\n", "token\n"), "on no volume", "SUBJECT_TOKEN_FILE"},
		"a CA on no volume":        {onSidecar("{name: TOKENBROKER_ISSUER_CA_FILE, value: /ca.pem}"), "on no volume", "ISSUER_CA_FILE"},
		"a file that is left out":  {edit(root, "optional: true", "items: [{key: token, path: other}]"), "has no such file", "SUBJECT_TOKEN_FILE"},
		"the secret in the runner": {edit(root, "\n      volumeMounts:\n", "\n      volumeMounts:\n      - {name: tokenbroker-secret, mountPath: /s}\n"), "can read the secret", "kind:"},
		"another runAsUser":        {inTemplate("securityContext: {runAsUser: 1000}"), "uid 1000 and the sidecar as 65532", "1000"},
		"another sidecar user":     {edit(root, "runAsUser: 65532", "runAsUser: 1000"), "the same runAsUser", "1000"},
		"another user in a Job":    {edit(job, "runAsUser: 65532", "runAsUser: 1", "readOnlyRootFilesystem: true", "runAsUser: 2"), "uid 2 and the sidecar as 1", "runAsUser: 2"},
		"TF_VAR":                   {onRunner("{name: TF_VAR_a, value: b}"), "varsFrom", "TF_VAR_a"},
		"TF_LOG":                   {onRunner("{name: TF_LOG, value: debug}"), "logs all its variables", "TF_LOG"},
		"KUBECONFIG":               {onRunner("{name: KUBECONFIG, value: /a}"), "the runner's own client", "KUBECONFIG"},
		"KUBE_HOST":                {onRunner("{name: KUBE_HOST, value: a}"), "the state backend", "KUBE_HOST"},
		"KUBE_TOKEN":               {onRunner("{name: KUBE_TOKEN, valueFrom: {secretKeyRef: {name: a, key: b}}}"), "would override", "KUBE_TOKEN"},
		"a setting on the runner":  {onRunner("{name: TOKENBROKER_LOG_LEVEL, value: debug}"), "has no effect", "LOG_LEVEL"},
		"PATH without the wrapper": {edit(root, "/run/tokenbroker/bin:", ""), "start PATH with /run/tokenbroker/bin", "PATH"},
		"PATH without the runner":  {edit(root, ":/usr/local/bin", ""), "lacks /usr/local/bin", "PATH"},
		"no wrapper":               {edit(root, `value: "true"`, `value: "false"`), "TOKENBROKER_INSTALL", "name: tokenbroker"},
		"no restartPolicy":         {edit(root, "        restartPolicy: Always\n", ""), "restartPolicy: Always", "name: tokenbroker"},
		"nothing waits":            {edit(root, "startupProbe", "livenessProbe"), "nothing waits", "name: tokenbroker"},
		"no serve":                 {edit(root, "- serve", "- status"), "does not run `serve`", "name: tokenbroker"},
		"a folder on no volume":    {edit(root, "value: /run/tokenbroker\n", "value: /run/other\n"), "the broker's folder", "name: tokenbroker"},
		"the folder elsewhere":     {edit(job, "mountPath: /run/tokenbroker", "mountPath: /broker"), "at another path", "name: tofu"},
		"the folder not shared":    {edit(job, "name: tokenbroker\n", "name: temp\n"), "none can reach the broker", "name: tokenbroker"},
		"a token not for the hub":  {edit(throughHub, "audience: https://idm.example.com", "audience: hub"), "set its audience to the hub's url", "tokenbroker-secret"},
		"a typo in a ConfigMap":    {edit(withSettingsFile, "url: \"https", "ulr: \"https"), `tokenbroker.yaml:4: unknown setting "ulr"`, "name: main"},
		"no such settings file":    {edit(withSettingsFile, "/settings/tokenbroker.yaml", "/settings/other.yaml"), "has no such file", "other.yaml"},
		"a list without dashes":    {edit(unrendered, "[{name: TOKENBROKER_TARGETS, value: kubernetes}]", "{TOKENBROKER_TARGETS: a}"), "wrong shape", "env:"},
		"a kustomization":          {"apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\n", "kustomize build", "apiVersion"},
		"a build that failed":      {"", "nothing to check", ""},
		"broken YAML":              {"apiVersion: v1\nkind: Secret\n\tstringData: hunter2\n", "not valid YAML", "hunter2"},
		"inside a List":            {"apiVersion: v1\nkind: List\nitems:\n- " + strings.ReplaceAll(unrendered, "\n", "\n  "), "not the label", "name: tokenbroker"},
		"saved on Windows":         {"\ufeff" + strings.ReplaceAll(unrendered, "\n", "\r\n"), "not the label", "name: tokenbroker"},
	} {
		t.Run(name, func(t *testing.T) {
			report := run(c.manifests)
			problems := slices.DeleteFunc(report.Findings, func(f check.Finding) bool { return f.Warning })
			if len(problems) != 1 || len(report.Passed) != 0 {
				t.Fatalf("got %+v", problems)
			}
			said := problems[0].Message + " " + problems[0].Hint
			line, _ := strconv.Atoi(strings.Split(problems[0].Place, ":")[1])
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
		"the released root":       {root, "ExponentialBackoff"},
		"the released Job":        {job, "no registry has the image"},
		"a settings file":         {withSettingsFile, ""},
		"a hook for the probe":    {edit(root, "startupProbe:", "lifecycle: {postStart: {exec: {command: [/tokenbroker, ready]}}}\n        livenessProbe:"), ""},
		"a root behind the hub":   {throughHub, ""},
		"a csi volume":            {edit(root, "        secret:\n", "        csi:\n"), ""},
		"the same other user":     {edit(inTemplate("securityContext: {runAsUser: 1000}"), "runAsUser: 65532", "runAsUser: 1000"), ""},
		"a value from a Secret":   {edit(root, "value: https://idm.example.com", "valueFrom: {secretKeyRef: {name: a, key: b}}"), ""},
		"a value that Flux fills": {edit(root, "https://idm.example.com", "https://idm.${DOMAIN}", `value: "true"`, "value: ${INSTALL}"), ""},
		"envFrom in the input":    {withoutIssuer + "---\nkind: ConfigMap\nmetadata: {name: shared, namespace: flux-system}\ndata: {TOKENBROKER_ISSUER_URL: idm.example.com}\n", ""},
		"envFrom outside it":      {withoutIssuer, "unless envFrom"},
		"a proxy on the runner":   {onRunner("{name: HTTPS_PROXY, value: a}"), "the sidecar does not"},
		"other objects beside it": {root + "---\nkind: Deployment\nspec: {template: 1}\n---\nkind: Terraform\nspec: {path: a}\n", ""},
	} {
		t.Run(name, func(t *testing.T) {
			report := run(c.manifests)
			if report.Problems() != 0 || len(report.Passed) != 1 {
				t.Fatalf("got %+v", report)
			}
			testkit.WantIn(t, fmt.Sprint(report.Findings), c.warning)
		})
	}
}

func TestAllProblemsAreListed(t *testing.T) {
	twice := edit(onRunner("{name: TF_LOG, value: debug}"), "https://idm", "http://idm", "https://kubernetes", "ftp://kubernetes")
	if report := run(twice + "---\n" + unrendered + "---\n" + job); report.Problems() != 4 || len(report.Passed) != 1 {
		t.Fatalf("got %+v", report)
	}
}

func FuzzRun(f *testing.F) {
	for _, seed := range []string{root, job, unrendered, withSettingsFile, "targets: {a: }", "kind: List\nitems: &a [*a]"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input string) {
		for _, finding := range run(input).Findings {
			if said := finding.Place + finding.Message + finding.Hint; finding.Message == "" || strings.ContainsAny(said, "\x1b\r\n") {
				t.Fatalf("got %q", said)
			}
		}
	})
}
