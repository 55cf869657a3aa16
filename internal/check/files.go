package check

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// A namedFile is a file that a setting names.
type namedFile struct {
	setting, path string
	isSecret      bool
}

func namedFiles(settings *config.Config) []namedFile {
	named, targets := routeFiles("issuer_", settings.Shared.Issuer), settings.Targets
	if settings.FromHub {
		targets = append(slices.Clone(targets), target.Spec{Credential: settings.Shared}) // The hub may be what lists them.
	}
	for _, t := range targets {
		named = append(named, namedFile{t.Credential.Secret.Setting, t.Credential.Secret.File, true}, namedFile{t.Credential.ClientSecret.Setting, t.Credential.ClientSecret.File, true})
		named = append(named, routeFiles("", t.Route())...)
	}
	if hub := settings.Hub; hub != nil {
		named = append(named, namedFile{"tls_cert_file", hub.CertFile, false}, namedFile{"tls_key_file", hub.KeyFile, true})
		for _, caller := range hub.Callers {
			named = append(named, namedFile{"ca_file of caller " + caller.Name, caller.CAFile, false}, namedFile{"token_file of caller " + caller.Name, caller.TokenFile, true})
		}
	}
	seen := map[string]bool{"": true}
	return slices.DeleteFunc(named, func(f namedFile) bool {
		repeated := seen[f.path]
		seen[f.path] = true
		return repeated || strings.HasSuffix(f.path, standIn)
	})
}

// routeFiles does not count a client's key as secret, since a tool without the proxy reads it too.
func routeFiles(prefix string, route transport.Route) []namedFile {
	return []namedFile{
		{setting: prefix + "ca_file", path: route.CAFile},
		{setting: prefix + "client_cert_file", path: route.ClientCertFile},
		{setting: prefix + "client_key_file", path: route.ClientKeyFile},
	}
}

// checkAudience checks the pod's own token, which the hub takes only if it is made out to the hub.
func (p *pod) checkAudience(b *broker) {
	hub := b.settings.Shared.Exchange.IssuerURL
	m, file, _ := b.mountOf(b.settings.Shared.Secret.File)
	v, _ := p.volume(m.Name.text)
	if !b.settings.FromHub || v.Projected == nil || hub == "" || strings.Contains(hub, standIn) {
		return
	}
	for _, source := range v.Projected.Sources {
		if token := source.Token; token != nil && token.Path == file && token.Audience != hub && !known(token.Audience, 0).unknown {
			p.problem(v.Name.line, fmt.Sprintf("the token in volume %q has the audience %q, so the hub refuses it", v.Name.text, token.Audience),
				"set its audience to the hub's url, "+hub)
		}
	}
}

// checkFiles checks that the broker will find each file, and that no other
// container can read those that are secret.
func (p *pod) checkFiles(b *broker) {
	for _, file := range namedFiles(b.settings) {
		p.checkFile(b, file.setting, file.path)
		m, _, mounted := b.mountOf(file.path)
		if !mounted || !file.isSecret || b.Subcommand != "serve" {
			continue
		}
		for _, c := range p.podTemplate.Spec.Containers {
			if c.Name != b.Name && c.mounts(m.Name.text) {
				p.problem(c.Name.line, fmt.Sprintf("container %q mounts volume %q, and so can read the secret in %s", c.Name.text, m.Name.text, file.setting),
					"mount that volume in the sidecar alone")
			}
		}
	}
}

func (p *pod) checkFile(b *broker, setting, file string) {
	m, inVolume, mounted := b.mountOf(file)
	v, _ := p.volume(m.Name.text)
	line := b.lineOf(file)
	switch source := cmp.Or(v.Secret, v.ConfigMap); {
	case file == "" || known(file, 0).unknown:
	case !mounted && b.isBroker() && !p.mayComeFromElsewhere(file):
		p.problem(line, fmt.Sprintf("%s is %s, which is on no volume of container %q", setting, file, b.Name.text), "correct the path, or mount the volume that holds it")
	case mounted && p.staysEmpty(b, v):
		p.problem(line, fmt.Sprintf("%s is %s, but volume %q is empty, and no other container fills it", setting, file, v.Name.text),
			"give that volume a source, such as secret.secretName")
	case source != nil && !p.holds(v, source, inVolume):
		p.problem(line, fmt.Sprintf("%s is %s, but volume %q has no such file", setting, file, v.Name.text), "correct the path, or add the file to that volume")
	case source != nil && !p.isReadable(b, source):
		p.problem(v.Name.line, fmt.Sprintf("the files of volume %q belong to root, and their mode keeps container %q out", v.Name.text, b.Name.text),
			"set its defaultMode to 0444")
	}
}

// lineOf finds the variable that holds a value, or else the container.
func (b *broker) lineOf(text string) int {
	for _, v := range b.Env {
		if v.Value.text == text {
			return v.Name.line
		}
	}
	return b.Name.line
}

// mayComeFromElsewhere covers the files that the manifest does not show: the
// image's roots, the ServiceAccount's own, and those that a webhook injects.
func (p *pod) mayComeFromElsewhere(file string) bool {
	annotations := slices.Collect(maps.Keys(p.podTemplate.Metadata.Annotations))
	return strings.HasPrefix(file, "/etc/ssl/") || strings.HasPrefix(file, "/var/run/secrets/kubernetes.io/serviceaccount/") ||
		slices.ContainsFunc(annotations, func(name string) bool { return strings.Contains(name, "inject") })
}

// staysEmpty reports whether the volume is an emptyDir, as one without a source is too, that only the broker mounts.
func (p *pod) staysEmpty(b *broker, v volume) bool {
	sources := v.sources()
	isEmptyDir := v.Name.line != 0 && (len(sources) == 0 || slices.Equal(sources, []string{"emptyDir"}))
	return isEmptyDir && !slices.ContainsFunc(p.containers(), func(c container) bool { return c.Name != b.Name && c.mounts(v.Name.text) })
}

// holds is true unless the input shows that the volume lacks the file.
func (p *pod) holds(v volume, source *volumeSource, file string) bool {
	key, listed := source.keyOf(file)
	if configMap, found := p.configMap(source.Name); found && v.ConfigMap != nil && configMap.Data != nil {
		_, hasKey := configMap.Data[key]
		return listed && hasKey
	}
	return listed
}

func (p *pod) isReadable(b *broker, source *volumeSource) bool {
	const byOthers = 0o004
	hasGroup := !p.isRoot() && p.podTemplate.Spec.Own.SecurityContext.FSGroup.text != ""
	return source.DefaultMode == nil || *source.DefaultMode&byOthers != 0 || hasGroup || p.user(b.container).text == "0"
}
