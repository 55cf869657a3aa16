package check

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/config"
)

// program is the name of the binary, and by default of its image and its container.
const program = "tokenbroker"

// A pod is the pod that one object describes, while it is being checked.
type pod struct {
	object
	podTemplate
	options    Options
	configMaps configMaps

	findings []Finding
	subjects []Subject
}

// newPod returns nil unless the object describes a pod that uses tokenbroker.
func newPod(o object, configMaps configMaps, options Options) *pod {
	template, hasPod := o.template()
	p := &pod{object: o, podTemplate: template, options: options, configMaps: configMaps}
	containers := append(p.containers(), template.Spec.Own)
	if hasPod && (p.isRoot() && p.hasLabel() || slices.ContainsFunc(containers, container.isBroker) || slices.ContainsFunc(containers, container.hasSettings)) {
		return p
	}
	return nil
}

func (p *pod) check() {
	if p.isRoot() && !p.becomeRunnerPod() {
		return
	}
	p.checkVolumes()
	for _, c := range p.containers() {
		p.checkContainer(c)
	}
	brokers := slices.DeleteFunc(p.containers(), func(c container) bool { return !c.isBroker() })
	hasSidecar := false
	for _, c := range brokers {
		if b := p.checkBroker(c); b != nil && b.Subcommand == "serve" {
			hasSidecar = true
			p.checkSidecar(b)
		}
	}
	// Without a sidecar, any container may call the binary, with settings of its own.
	for _, c := range p.containers() {
		if !hasSidecar && !p.isRoot() && !c.isBroker() && c.hasSettings() {
			p.checkSettings(&broker{container: c, environment: p.environment(c)})
		}
	}
}

func (p *pod) containers() []container {
	return slices.Concat(p.podTemplate.Spec.InitContainers, p.podTemplate.Spec.Containers)
}

func (p *pod) problem(line int, message, hint string) {
	if line == 0 {
		line = p.Kind.line
	}
	p.findings = append(p.findings, at(p.input, line, p.String(), message, hint))
}

func (p *pod) warn(line int, message, hint string) {
	p.problem(line, message, hint)
	p.findings[len(p.findings)-1].Warning = true
}

// isBroker reports whether the container's own process is tokenbroker.
func (c container) isBroker() bool {
	if len(c.Command) > 0 {
		return path.Base(c.Command[0]) == program
	}
	image, _, _ := strings.Cut(path.Base(c.Image.text), "@")
	image, _, _ = strings.Cut(image, ":")
	return image == program || c.Name.text == program
}

func (c container) hasSettings() bool {
	return slices.ContainsFunc(c.Env, func(v variable) bool { return isSetting(v.Name.text) })
}

// isSetting leaves out the folder, which a container sets only to find the broker.
func isSetting(name string) bool {
	return strings.HasPrefix(name, config.Prefix) && name != config.Prefix+"DIR"
}

// checkVolumes and checkContainer find what makes the API server refuse the pod.
func (p *pod) checkVolumes() {
	seen := map[string]bool{}
	for _, v := range p.podTemplate.Spec.Volumes {
		switch sources := v.sources(); {
		case seen[v.Name.text]:
			p.problem(v.Name.line, fmt.Sprintf("the pod has two volumes named %q, so it is refused", v.Name.text), "rename one")
		case len(sources) > 1:
			p.problem(v.Name.line, fmt.Sprintf("volume %q has more than one source (%s), so the pod is refused", v.Name.text, strings.Join(sources, ", ")),
				"keep one; if a component merges the other in, use the component of this version of tokenbroker")
		case v.Secret != nil && v.Secret.SecretName == "":
			p.problem(v.Name.line, fmt.Sprintf("volume %q names no Secret, so the pod is refused", v.Name.text), "set its secret.secretName")
		}
		seen[v.Name.text] = true
	}
}

func (v volume) sources() []string {
	sources := slices.DeleteFunc(slices.Collect(maps.Keys(v.Others)), func(name string) bool { return v.Others[name] == nil })
	for name, source := range map[string]*volumeSource{"secret": v.Secret, "configMap": v.ConfigMap, "projected": v.Projected} {
		if source != nil {
			sources = append(sources, name)
		}
	}
	slices.Sort(sources)
	return sources
}

func (p *pod) checkContainer(c container) {
	if c.Image.text == "" {
		p.problem(c.Name.line, fmt.Sprintf("container %q has no image, so the pod is refused", c.Name.text),
			"give it one; if it holds the sidecar's settings, name it "+program)
	}
	paths := map[string]bool{}
	for _, m := range c.VolumeMounts {
		// A StatefulSet's claims are volumes too.
		if _, exists := p.volume(m.Name.text); !exists && p.Kind.text != "StatefulSet" {
			p.problem(m.Name.line, fmt.Sprintf("container %q mounts volume %q, which the pod lacks, so it is refused", c.Name.text, m.Name.text),
				"add that volume, or correct its name")
		}
		if paths[m.MountPath] {
			p.problem(m.Name.line, fmt.Sprintf("container %q has two mounts at %s, so the pod is refused", c.Name.text, m.MountPath), "move or remove one")
		}
		paths[m.MountPath] = true
	}
	for _, v := range c.Env {
		if v.Value.line != 0 && !v.Value.isString {
			p.problem(v.Value.line, fmt.Sprintf("the value of %s is not a string, so the API server refuses it", v.Name.text), "put it in quotes")
		}
	}
}

func (p *pod) volume(name string) (volume, bool) {
	volumes := p.podTemplate.Spec.Volumes
	if i := slices.IndexFunc(volumes, func(v volume) bool { return v.Name.text == name }); i >= 0 {
		return volumes[i], true
	}
	return volume{}, false
}

// mountOf finds the mount that holds a path, and the path inside its volume.
func (c container) mountOf(file string) (found mount, inVolume string, ok bool) {
	for _, m := range c.VolumeMounts {
		rest, holds := strings.CutPrefix(file+"/", strings.TrimSuffix(path.Clean(m.MountPath), "/")+"/")
		if holds && len(m.MountPath) >= len(found.MountPath) {
			found, inVolume, ok = m, path.Join(m.SubPath, rest), true
		}
	}
	return found, inVolume, ok
}

func (c container) mounts(volume string) bool {
	return slices.ContainsFunc(c.VolumeMounts, func(m mount) bool { return m.Name.text == volume })
}

// user is the container's uid. Its text is empty if that is left to the image.
func (p *pod) user(c container) scalar {
	if own := c.SecurityContext.RunAsUser; own.text != "" || p.isRoot() {
		return own
	}
	return p.podTemplate.Spec.Own.SecurityContext.RunAsUser
}

func (p *pod) configMap(name string) (object, bool) {
	found, ok := p.configMaps[[2]string{p.object.Metadata.Namespace, name}]
	return found, ok
}
