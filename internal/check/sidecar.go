package check

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/providers"
)

// checkSidecar checks how `serve` and the containers that use it fit together.
func (p *pod) checkSidecar(b *broker) {
	p.checkStart(b)
	p.checkRetries(b)
	dir := path.Clean(cmp.Or(b.Dir, b.environment.values[config.Prefix+"DIR"].text, sidecarDir))
	shared, _, mounted := b.mountOf(dir)
	if known(dir, 0).unknown {
		return
	}
	if !mounted || shared.ReadOnly {
		p.problem(b.Name.line, fmt.Sprintf("container %q has no volume that it may write to at %s, the broker's folder", b.Name.text, dir),
			"mount an emptyDir there, without readOnly, and mount it in the other containers too")
		return
	}
	users := slices.DeleteFunc(p.containers(), func(c container) bool { return c.Name == b.Name || !c.mounts(shared.Name.text) })
	if len(users) == 0 {
		p.problem(shared.Name.line, fmt.Sprintf("no other container mounts volume %q, so none can reach the broker", shared.Name.text),
			"mount it at "+shared.MountPath+" in the container that runs the tools")
	}
	for _, c := range users {
		if m, _, _ := c.mountOf(dir); m.Name.text != shared.Name.text {
			p.problem(c.Name.line, fmt.Sprintf("container %q has volume %q at another path than the sidecar, so the paths in the kubeconfig lead nowhere", c.Name.text, shared.Name.text),
				"mount it at "+shared.MountPath)
		}
		p.checkUser(b, c)
		p.checkVariables(b, c)
		if p.isRoot() && c.Name.text == runnerName {
			p.checkWrapper(b, c, dir)
		}
	}
}

// sidecarDir is the broker's folder when no setting names one and it exists.
const sidecarDir = "/run/tokenbroker"

// checkStart checks that the other containers start after the broker is up, and not after it ends.
func (p *pod) checkStart(b *broker) {
	isInit := slices.ContainsFunc(p.podTemplate.Spec.InitContainers, func(c container) bool { return c.Name == b.Name })
	switch {
	case !isInit && strings.HasSuffix(p.Kind.text, "Job"):
		p.problem(b.Name.line, fmt.Sprintf("container %q never ends, so the Job never completes", b.Name.text),
			"move it to initContainers, with restartPolicy: Always")
	case !isInit:
	case b.RestartPolicy != "Always":
		p.problem(b.Name.line, fmt.Sprintf("init container %q never ends, so the others never start", b.Name.text), "give it restartPolicy: Always")
	case b.StartupProbe == nil && b.Lifecycle.PostStart == nil:
		p.problem(b.Name.line, fmt.Sprintf("nothing waits for container %q, so the others may start before the broker is ready", b.Name.text),
			"give it a postStart hook or a startupProbe that runs `/tokenbroker ready --wait 10s`")
	}
}

func (p *pod) checkUser(b *broker, c container) {
	owner, user := cmp.Or(p.user(b.container).text, imageUser), p.user(c)
	sharesSocket := b.environment.has(config.Prefix+"SOCKET_GROUP") || b.settings != nil && b.settings.SocketGID >= 0
	if user.text != "" && user.text != owner && user.text != "0" && !sharesSocket {
		p.problem(cmp.Or(user.line, b.SecurityContext.RunAsUser.line),
			fmt.Sprintf("container %q runs as uid %s and the sidecar as %s, whose socket and files are open to their owner alone", c.Name.text, user.text, owner),
			"give both the same runAsUser")
	}
}

// checkVariables finds the variables that are on the wrong container, or at which the wrapper would stop.
func (p *pod) checkVariables(b *broker, c container) {
	for name, value := range p.environment(c).values {
		switch target, overrides := b.overriddenBy(name); {
		case value.text == "" && !value.unknown, p.isRoot() && redirected[name] != "":
		case overrides:
			p.problem(value.line, fmt.Sprintf("%s on container %q would override the identity or the address of target %s", name, c.Name.text, target), "remove it")
		case isSetting(name) && p.isRoot():
			p.problem(value.line, fmt.Sprintf("%s is set on the runner, where it has no effect", name), "move it to the env of the init container "+b.Name.text)
		case strings.EqualFold(name, "HTTPS_PROXY") && !b.environment.has(name) && !b.environment.incomplete:
			p.warn(value.line, fmt.Sprintf("container %q has %s, but the sidecar does not", c.Name.text, name),
				"if the issuer or a service lies behind that proxy, give the sidecar that variable and NO_PROXY too")
		}
	}
}

func (b *broker) overriddenBy(variable string) (target string, found bool) {
	if b.settings == nil {
		return "", false
	}
	for _, t := range b.settings.Targets {
		if slices.Contains(providers.Get(t.Provider).Overrides, variable) {
			return t.Name, true
		}
	}
	return "", false
}

// checkWrapper checks that the runner finds the wrapper before the real OpenTofu.
func (p *pod) checkWrapper(b *broker, runner container, dir string) {
	const stock = "/usr/local/bin"
	if b.settings != nil && !b.settings.Install && !b.environment.incomplete && !b.environment.values[config.Prefix+"INSTALL"].unknown {
		p.problem(b.Name.line, "the sidecar does not install the wrapper, so OpenTofu gets no token", "set "+config.Prefix+`INSTALL to "true"`)
	}
	variable, bin := p.environment(runner).values["PATH"], path.Join(dir, "bin")
	folders := strings.Split(variable.text, ":")
	wrapperAt, stockAt := slices.Index(folders, bin), slices.Index(folders, stock)
	switch {
	case variable.unknown:
	case wrapperAt < 0 || 0 <= stockAt && stockAt < wrapperAt:
		p.problem(variable.line, "the runner's PATH does not lead to the wrapper first, so OpenTofu gets no token", "start PATH with "+bin)
	case stockAt < 0 && p.podTemplate.Spec.Own.Image.text == "":
		p.problem(variable.line, "the runner's PATH lacks "+stock+", so the runner cannot start", "add it after "+bin)
	}
}
