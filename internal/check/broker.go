package check

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
)

// A broker is a container that has tokenbroker's settings.
type broker struct {
	container
	Invocation
	environment environment
	// settings is nil if they cannot be made out.
	settings *config.Config
}

// checkBroker checks a container that runs tokenbroker itself. It returns nil
// if the arguments are wrong.
func (p *pod) checkBroker(c container) *broker {
	args := c.Args
	if len(c.Command) > 0 {
		args = slices.Concat(c.Command[1:], c.Args)
	}
	invocation, err := p.options.ParseArgs(args)
	if err != nil {
		failure := fault.From(err)
		p.problem(c.Name.line, fmt.Sprintf("the arguments of container %q are wrong: %s", c.Name.text, failure.Message), failure.Hint)
		return nil
	}
	if c.Image.text == program {
		p.warn(c.Image.line, "no registry has the image "+program+", and a pod that cannot pull its image never starts",
			"name your own build under images in the kustomization")
	}
	b := &broker{container: c, Invocation: invocation, environment: p.environment(c)}
	if p.isRoot() && b.Subcommand != "serve" {
		p.problem(c.Name.line, fmt.Sprintf("container %q does not run `serve`", c.Name.text), "set its args to [serve, --stay-up]")
	}
	if b.Subcommand == "serve" || b.Subcommand == "hub" || b.Config != "" || c.hasSettings() {
		p.checkSettings(b)
	}
	return b
}

func (p *pod) checkSettings(b *broker) {
	const targets, file = config.Prefix + "TARGETS", config.Prefix + "CONFIG"
	name := cmp.Or(b.Config, b.environment.values[file].text)
	content, found := p.fileContent(b.container, name)
	if b.environment.values[targets].unknown || b.environment.values[file].unknown || name != "" && !found {
		p.checkFile(b, "the settings file", name)
		p.warn(b.Name.line, fmt.Sprintf("the settings of container %q are not checked, since they are not all in the input", b.Name.text),
			"give check their ConfigMap too, with its variables filled in")
		return
	}
	settings, problems := config.CheckOffline(config.Sources{
		FileFlag: name, Content: append([]byte{}, content...), DirFlag: b.Dir, Environ: b.environment.list(), SecretsComeLater: b.environment.incomplete,
	})
	for _, problem := range problems {
		p.reportSetting(b, fault.From(problem).Message, fault.From(problem).Hint)
	}
	if b.Subcommand == "hub" && settings.Hub == nil && len(problems) == 0 {
		p.problem(b.Name.line, fmt.Sprintf("container %q runs the hub, but its settings have no hub section", b.Name.text), "name the hub's settings file with --config")
	}
	b.settings = settings
	p.subjects = append(p.subjects, Subject{p.String(), settings})
	p.checkFiles(b)
	p.checkAudience(b)
}

// reportSetting puts a problem on the line of the variable that it names.
func (p *pod) reportSetting(b *broker, message, hint string) {
	name, named := b.environment.namedIn(message)
	variable := b.environment.values[name]
	isUnknownName := strings.HasPrefix(message, "unknown variable")
	switch {
	case variable.unknown && !isUnknownName:
	case b.environment.incomplete && (!named || isUnknownName && !b.environment.has(config.Prefix+"TARGETS")):
		p.warn(cmp.Or(variable.line, b.Name.line), message+", unless envFrom makes up for it", hint)
	default:
		p.problem(cmp.Or(variable.line, b.Name.line), message, hint)
	}
}

// fileContent reads a file of the container, if a ConfigMap in the input holds it.
func (p *pod) fileContent(c container, file string) (string, bool) {
	m, inVolume, _ := c.mountOf(file)
	v, _ := p.volume(m.Name.text)
	if v.ConfigMap == nil {
		return "", false
	}
	configMap, _ := p.configMap(v.ConfigMap.Name)
	key, listed := v.ConfigMap.keyOf(inVolume)
	content, found := configMap.Data[key]
	return content.text, listed && found && !known(content.text, 0).unknown
}

// keyOf is the key that a file of the volume comes from. The second result is
// false if the volume lists its files, and this is not one.
func (s *volumeSource) keyOf(file string) (string, bool) {
	for _, item := range s.Items {
		if path.Clean(item.Path) == file {
			return item.Key, true
		}
	}
	return file, len(s.Items) == 0
}
