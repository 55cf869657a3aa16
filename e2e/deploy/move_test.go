package deploy_test

import (
	"fmt"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/e2e/internal/platform"
)

// movable is a root with the controller's finalizer, its state, and variables that Flux owns.
const movable = `apiVersion: infra.contrib.fluxcd.io/v1alpha2
kind: Terraform
metadata: {name: %[1]s, namespace: flux-system, finalizers: [finalizers.tf.contrib.fluxcd.io]}
spec:
  interval: 1h
  sourceRef: {kind: GitRepository, name: iac}
  varsFrom: [{kind: ConfigMap, name: %[1]s-vars}, {kind: Secret, name: absent, optional: true}]
---
apiVersion: v1
kind: Secret
metadata: {name: tfstate-default-%[1]s, namespace: flux-system, labels: {tfstate: "true", tfstateSecretSuffix: %[1]s}}
stringData: {tfstate: the state}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: %[1]s-vars, namespace: flux-system, labels: {kustomize.toolkit.fluxcd.io/name: roots}}
data: {greeting: hello}
`

const kustomizationKind = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: kustomizations.kustomize.toolkit.fluxcd.io}
spec:
  group: kustomize.toolkit.fluxcd.io
  scope: Namespaced
  names: {kind: Kustomization, plural: kustomizations}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`

// Each case is an obstacle that must stop the script with the state whole, and the cure after which it finishes.
func TestMoveRootStopsAndResumes(t *testing.T) {
	cluster := harness.StartCluster(t, harness.ClusterOptions{})
	cluster.Apply(t, kustomizationKind)
	platform.InstallResources(t, cluster)
	user := harness.NewWorkspace(t, cluster.AdminEnv()...)
	const prelude = `k() { kubectl --namespace flux-system "$@"; }
		add() { k create --filename - <<< "$1"; }
		change() { k patch terraform "$NAME" --type merge --patch "$@"; }
		root() { echo "{apiVersion: infra.contrib.fluxcd.io/v1alpha2, kind: Terraform, metadata: {name: $1},
			spec: {interval: 1h, sourceRef: {kind: GitRepository, name: iac}, $2}}"; }
		`
	for name, c := range map[string]struct{ obstacle, cause, cure string }{
		"flux": {
			`add '{apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {name: roots}, spec: {}}'
			k label terraform flux kustomize.toolkit.fluxcd.io/{name=roots,namespace=flux-system}`,
			"Suspend that", `k patch kustomization roots --type merge --patch '{"spec": {"suspend": true}}'`,
		},
		"stale": {
			`kubectl create namespace tofu-stale
			kubectl --namespace tofu-stale create secret generic tfstate-default-stale --from-literal tfstate=older`,
			"has another secret/tfstate-default-stale",
			`kubectl --namespace tofu-stale delete secret tfstate-default-stale`,
		},
		"locked": {
			`add '{apiVersion: coordination.k8s.io/v1, kind: Lease, spec: {holderIdentity: someone},
				metadata: {name: lock, labels: {tfstate: "true", tfstateSecretSuffix: locked}}}'`,
			"locked by the Lease lock", `k delete lease lock`,
		},
		"renamed": {
			`change '{"spec": {"backendConfig": {"secretSuffix": "other"}}}'
			change '{"status": {"lastAppliedRevision": "master"}}' --subresource status`,
			"no Secret in flux-system has the labels", `change '{"spec": {"backendConfig": null}}'`,
		},
		"planned": {
			`add "$(root planned-pr-1 'backendConfig: {secretSuffix: planned}')"`,
			"use the state of planned too: planned-pr-1", `k delete terraform planned-pr-1`,
		},
		"early": {
			`kubectl create namespace tofu-early; root early | kubectl --namespace tofu-early create --filename -`,
			"already has a root", `kubectl --namespace tofu-early delete terraform early`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			run := func(script string) harness.Result {
				return user.Shell(prelude + script).WithEnv("NAME=" + name).Run(t)
			}
			const move, state = `deploy/move-root.sh "$NAME" flux-system "tofu-$NAME"`,
				`get "secret/tfstate-default-$NAME" --output yaml`
			const content = "dGhlIHN0YXRl"
			cluster.Apply(t, fmt.Sprintf(movable, name))
			run(c.obstacle).WantExit(t, 0)
			run(move).WantExit(t, 1, c.cause)
			run(`k get terraform "$NAME"; k `+state).WantExit(t, 0, content)

			// Another root has the same variables, so they must stay too.
			run(c.cure+"\n"+`add "$(root "user-of-$NAME" "varsFrom: [{kind: ConfigMap, name: $NAME-vars}]")"`+"\n"+move).WantExit(t, 0)
			run(`kubectl --namespace "tofu-$NAME" `+state).WantExit(t, 0, content)
			run(`k get configmap "$NAME-vars"; kubectl --namespace "tofu-$NAME" get configmap "$NAME-vars" --show-labels`).WantExit(t, 0, "<none>")
			run(`k `+state).WantExit(t, 1, "not found")
			run(`k get terraform "$NAME"`).WantExit(t, 1, "not found")
		})
	}
}
