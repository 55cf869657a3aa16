package check

import (
	"cmp"
	"regexp"
	"strings"
)

// This file knows how tofu-controller 0.16 runs a Terraform resource, which is called a root.

const (
	// label makes the component add the sidecar to a root.
	label = "tokenbroker/sidecar"
	// runnerSuffix makes the name of the runner's pod from the root's.
	runnerSuffix = "-tf-runner"
	// imageUser is the uid of the runner and of tokenbroker's own image.
	imageUser = "65532"
)

// newerFields are those of a root's spec that v1alpha1 lacks.
var newerFields = strings.Fields(`
	branchPlanner maxRetryInterval plan planOnly remediation retryStrategy tfVarsFiles tfstate.lockTimeout upgradeOnInit
	runnerPodTemplate.spec.hostAliases runnerPodTemplate.spec.priorityClassName runnerPodTemplate.spec.resources
	runnerPodTemplate.spec.securityContext writeOutputsToSecret.annotations writeOutputsToSecret.labels`)

// reserved are the variables that terraform-exec, with which the runner calls OpenTofu, keeps for itself.
var reserved = regexp.MustCompile(`^TF_(VAR_.*|CLI_ARGS(_.*)?|LOG(_CORE|_PATH|_PROVIDER)?|INPUT|` +
	`IN_AUTOMATION|WORKSPACE|APPEND_USER_AGENT|REATTACH_PROVIDERS|DISABLE_PLUGIN_TLS|SKIP_PROVIDER_VERIFY)$`)

func (s *Subject) hasLabel() bool { return s.At("metadata.labels").Get(label).Exists() }

func (c *checker) checkRoot(s *Subject) {
	// The template holds the fields of the runner's container beside those of the pod.
	runner := s.At("spec.runnerPodTemplate.spec")
	var sidecar node
	for _, container := range runner.ListAt("initContainers") {
		if isBroker(container) {
			sidecar = container
		}
	}
	switch {
	case sidecar.TextAt("image") != "":
		c.checkBroker(s, runner, sidecar, []node{runner})
		s.checkRunner(runner, sidecar)
		s.checkRootSpec()
	case s.hasLabel():
		s.fail(sidecar, "the root has no whole sidecar: the component was not applied",
			"list the component in the kustomization, check the value of the label "+label+
				", and give check what `kustomize build` prints")
	case sidecar.Exists():
		s.fail(sidecar, "the sidecar has no image, so no pod is ever created: "+
			"the root has settings, but not the label "+label,
			"set that label to \"true\" under metadata.labels")
	}
}

func (s *Subject) checkRunner(runner, sidecar node) {
	for _, variable := range runner.ListAt("env") {
		if name := variable.TextAt("name"); reserved.MatchString(name) {
			s.fail(variable, "the runner fails on "+name+", and then logs all its variables",
				"remove it; the resource has fields for variables and the workspace: vars, varsFrom and workspace")
		} else if name == "KUBECONFIG" || name == "KUBE_HOST" {
			s.fail(variable, name+" on the runner also redirects the runner's own client or the state backend",
				"remove it; the wrapper points the provider at the target")
		}
	}
	const uid = "securityContext.runAsUser"
	user, owner := cmp.Or(runner.TextAt(uid), imageUser), cmp.Or(sidecar.TextAt(uid), imageUser)
	hasGroup := strings.Contains(sidecar.String(), "SOCKET_GROUP")
	if user != owner && user != "0" && !isUnknown(user+owner) && !hasGroup {
		s.fail(runner.At(uid), "the runner has uid "+user+" and the sidecar "+owner+
			", whose socket and files are open to their owner alone", "give both the same runAsUser")
	}
}

func (s *Subject) checkRootSpec() {
	for _, field := range newerFields {
		place := s.At("spec." + field)
		if place.Exists() && strings.HasSuffix(s.TextAt("apiVersion"), "/v1alpha1") {
			s.fail(place, "v1alpha1 has no "+field+", so the API server refuses the root",
				"set apiVersion to infra.contrib.fluxcd.io/v1alpha2")
		}
	}
	if strategy := s.At("spec.retryStrategy"); strategy.Text == "ExponentialBackoff" {
		s.warn(strategy,
			"after 30 failures in a row this strategy overflows, and the controller never tries the root again",
			"remove retryStrategy and maxRetryInterval, and set retryInterval: 5m")
	}
	if namespace := s.At("metadata.namespace"); namespace.Text == "flux-system" {
		s.warn(namespace, "the code of any root in flux-system can read every Secret there, this root's API token and "+
			"Flux's own among them, and can act as the controllers",
			"give each root a namespace of its own, as deploy/namespaces does")
	}
}
