package check

import (
	"fmt"
	"slices"
	"strings"
)

// This file knows how tofu-controller 0.16 makes a pod of a Terraform resource, a root.

const (
	// label makes the component add the sidecar to a root.
	label = "tokenbroker/sidecar"
	// runnerName is the container that the controller adds.
	runnerName = "tf-runner"
	// imageUser is the uid of the runner and of tokenbroker's own image.
	imageUser = "65532"
)

func (p *pod) isRoot() bool { return p.Kind.text == "Terraform" }

func (p *pod) hasLabel() bool { return p.object.Metadata.Labels[label].text != "" }

// becomeRunnerPod turns the template into the pod that the controller would
// create. It returns false if there is no sidecar to judge.
func (p *pod) becomeRunnerPod() bool {
	spec := &p.podTemplate.Spec
	if !p.checkComponent() {
		return false
	}
	if len(spec.ImagePullSecrets) > 0 {
		p.problem(0, "a runnerPodTemplate has no imagePullSecrets", "put them on the runner's ServiceAccount")
	}
	runner := spec.Own
	runner.Name, runner.Image = scalar{text: runnerName, line: p.Kind.line}, scalar{text: runnerName}
	if runner.SecurityContext.RunAsUser.text == "" {
		runner.SecurityContext.RunAsUser.text = imageUser
	}
	runner.VolumeMounts = append([]mount{{Name: scalar{text: "temp"}, MountPath: "/tmp"}, {Name: scalar{text: "home"}, MountPath: "/home/runner"}}, runner.VolumeMounts...)
	spec.Volumes = append([]volume{{Name: scalar{text: "temp"}}, {Name: scalar{text: "home"}}}, spec.Volumes...)
	spec.Containers = []container{runner}
	p.checkRunnerVariables(runner)
	return true
}

// checkComponent reports whether the root has a whole sidecar, which the component
// makes of the few lines in the resource.
func (p *pod) checkComponent() bool {
	spec, value := p.podTemplate.Spec, p.object.Metadata.Labels[label]
	if value.line != 0 && !value.isString {
		p.problem(value.line, "the value of the label "+label+" is not a string, so the API server refuses it", "put it in quotes")
	}
	if len(spec.Containers) > 0 {
		p.problem(spec.Containers[0].Name.line, "a runnerPodTemplate has no containers", "list the sidecar under initContainers")
		return false
	}
	i := slices.IndexFunc(spec.InitContainers, container.isBroker)
	if i >= 0 && spec.InitContainers[i].Image.text != "" {
		return true
	}
	line, effect := value.line, "the root has no sidecar"
	if i >= 0 {
		line, effect = spec.InitContainers[i].Name.line, "the sidecar has no image, so no pod is ever created"
	}
	if p.hasLabel() {
		p.problem(line, effect+": the component was not applied",
			"list the component in the kustomization, check the value of the label "+label+", and give check what `kustomize build` prints")
	} else {
		p.problem(line, effect+": the root has settings, but not the label "+label, "add `"+label+`: "true"`+"` under metadata.labels")
	}
	return false
}

// checkRetries passes a root that asks a hub, since a new pod then costs Kanidm nothing.
func (p *pod) checkRetries(b *broker) {
	asksHub := b.settings != nil && b.settings.FromHub
	if p.isRoot() && !asksHub && p.object.Spec.RetryStrategy == "" {
		p.warn(0, "if this root keeps failing, it starts a pod every 15 s, and each exchange slows Kanidm down for a week",
			"set retryStrategy: ExponentialBackoff")
	}
}

// reserved reports whether terraform-exec, with which the runner calls OpenTofu,
// keeps a variable for itself.
func reserved(name string) bool {
	return strings.HasPrefix(name, "TF_VAR_") || strings.HasPrefix(name, "TF_CLI_ARGS_") || slices.Contains([]string{
		"TF_CLI_ARGS", "TF_LOG", "TF_LOG_CORE", "TF_LOG_PATH", "TF_LOG_PROVIDER", "TF_INPUT", "TF_IN_AUTOMATION", "TF_WORKSPACE",
		"TF_APPEND_USER_AGENT", "TF_REATTACH_PROVIDERS", "TF_DISABLE_PLUGIN_TLS", "TF_SKIP_PROVIDER_VERIFY",
	}, name)
}

// redirected says what follows a variable that seems to be only for the provider.
var redirected = map[string]string{"KUBECONFIG": "the runner's own client", "KUBE_HOST": "the state backend"}

func (p *pod) checkRunnerVariables(runner container) {
	for name, value := range p.environment(runner).values {
		switch {
		case reserved(name):
			p.problem(value.line, fmt.Sprintf("the runner fails on %s, and then logs all its variables", name),
				"remove it; the resource has fields for variables and the workspace: vars, varsFrom and workspace")
		case redirected[name] != "":
			p.problem(value.line, fmt.Sprintf("%s on the runner also redirects %s", name, redirected[name]),
				"remove it; the wrapper points the provider at the target")
		}
	}
}
