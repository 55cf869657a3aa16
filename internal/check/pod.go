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

// program is the name of the binary, and by default of its image and its container.
const program = "tokenbroker"

// isBroker reports whether the container's own process is tokenbroker.
func isBroker(container node) bool {
	if command := container.ListAt("command"); command != nil {
		return path.Base(command[0].Text) == program
	}
	image, _, _ := strings.Cut(strings.ReplaceAll(path.Base(container.TextAt("image")), "@", ":"), ":")
	return image == program || container.TextAt("name") == program
}

// checkBroker checks a container that runs tokenbroker, and what the main containers can read of its secrets.
func (c *checker) checkBroker(s *Subject, spec, broker node, main []node) {
	var args []string
	for _, arg := range slices.Concat(broker.ListAt("command"), broker.ListAt("args")) {
		args = append(args, arg.Text)
	}
	name, place := fmt.Sprintf("container %q", broker.TextAt("name")), broker.At("name")
	subcommand, file, err := c.parseArgs(args[min(len(broker.ListAt("command")), 1):])
	if err != nil {
		s.fail(place, "the arguments of "+name+" are wrong: "+err.Error(), fault.From(err).Hint)
		return
	}
	if broker.TextAt("image") == program {
		s.warn(broker.At("image"),
			"no registry has the image tokenbroker, and a pod that cannot pull its image never starts",
			"name your own build under images in the kustomization")
	}
	hasSettings := file != "" || strings.Contains(broker.At("env").String(), config.Prefix)
	if subcommand == "serve" || subcommand == "hub" || hasSettings {
		c.checkContainer(s, spec, broker, file)
	}
	isMain := named(main, place.Text).Exists()
	switch {
	case subcommand != "serve" && s.TextAt("kind") == "Terraform":
		s.fail(place, name+" does not run `serve`", "set its args to [serve, --stay-up]")
	case subcommand != "serve":
	case isMain && strings.HasSuffix(s.TextAt("kind"), "Job"), !isMain && broker.TextAt("restartPolicy") != "Always":
		s.fail(place, name+" never ends, so the pod hangs", "list it under initContainers, with restartPolicy: Always")
	case s.Settings != nil:
		s.checkSecrets(spec, broker, main)
	}
}

// checkContainer checks a container's settings. file is its --config.
func (c *checker) checkContainer(s *Subject, spec, container node, file string) {
	variables := container.ListAt("env")
	file = cmp.Or(file, valueOf(named(variables, "TOKENBROKER_CONFIG")))
	volume, key := volumeOf(spec, container, file)
	content := c.configMaps[s.TextAt("metadata.namespace")+"/"+volume.TextAt("configMap.name")].Get(key)
	if valueOf(named(variables, "TOKENBROKER_TARGETS")) == standIn || file != "" && !content.Exists() {
		s.warn(container, "this container's settings are not checked, since they are not all in the input",
			"give check their ConfigMap too, with its variables filled in")
		return
	}
	s.checkSettings(container, file, content.Text, container.At("envFrom").Exists())
}

// volumeOf finds the volume that holds a file of the container, and the file's path inside it.
func volumeOf(spec, container node, file string) (volume node, inVolume string) {
	name, longest := "", 0
	for _, mount := range container.ListAt("volumeMounts") {
		folder := path.Clean(mount.TextAt("mountPath"))
		if rest, holds := strings.CutPrefix(file+"/", folder+"/"); holds && len(folder) > longest {
			name, longest, inVolume = mount.TextAt("name"), len(folder), path.Join(mount.TextAt("subPath"), rest)
		}
	}
	return named(spec.ListAt("volumes"), name), inVolume
}

// named finds the item of a list that has this name.
func named(items []node, name string) node {
	for _, item := range items {
		if name != "" && item.TextAt("name") == name {
			return item
		}
	}
	return node{}
}

// checkSecrets checks that only the sidecar can read its tokens, and that its own token is for the hub.
func (s *Subject) checkSecrets(spec, broker node, main []node) {
	// A client certificate's key is not among these, since a tool without the proxy reads it too.
	for _, secret := range s.Settings.Secrets() {
		volume, inVolume := volumeOf(spec, broker, secret.File)
		for _, container := range main {
			mount := named(container.ListAt("volumeMounts"), volume.TextAt("name"))
			if container.TextAt("name") != broker.TextAt("name") && mount.Exists() {
				s.fail(mount, "another container mounts this volume too, and so can read the secret in "+secret.File,
					"mount that volume in the sidecar alone")
			}
		}
		for _, source := range volume.ListAt("projected.sources") {
			token, hub := source.At("serviceAccountToken"), hubOf(s.Settings)
			audience := token.TextAt("audience")
			if token.TextAt("path") == inVolume && hub != "" && audience != hub && !isUnknown(audience) {
				s.fail(token.At("path"),
					fmt.Sprintf("the pod's token has the audience %q, so the hub refuses it", audience),
					"set its audience to the hub's url, "+hub)
			}
		}
	}
}

// hubOf is the URL of the hub that these settings ask. It is empty if they ask none, or if the input does not tell.
func hubOf(settings *config.Config) string {
	if settings == nil || !settings.FromHub || isUnknown(settings.Shared.Exchange.IssuerURL) {
		return ""
	}
	return settings.Shared.Exchange.IssuerURL
}
