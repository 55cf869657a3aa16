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
	if command := container.list("command"); command != nil {
		return path.Base(command[0].Value) == program
	}
	image, _, _ := strings.Cut(strings.ReplaceAll(path.Base(container.text("image")), "@", ":"), ":")
	return image == program || container.text("name") == program
}

// checkBroker checks a container that runs tokenbroker, and what the main containers can read of its secrets.
func (c *checker) checkBroker(s *Subject, spec, broker node, main []node) {
	var args []string
	for _, arg := range slices.Concat(broker.list("command"), broker.list("args")) {
		args = append(args, arg.Value)
	}
	name, place := fmt.Sprintf("container %q", broker.text("name")), broker.at("name")
	subcommand, file, err := c.ParseArgs(args[min(len(broker.list("command")), 1):])
	if err != nil {
		s.fail(place, "the arguments of "+name+" are wrong: "+err.Error(), fault.From(err).Hint)
		return
	}
	if broker.text("image") == program {
		s.warn(broker.at("image"),
			"no registry has the image "+program+", and a pod that cannot pull its image never starts",
			"name your own build under images in the kustomization")
	}
	if subcommand == "serve" || subcommand == "hub" || file != "" || broker.at("env").mentions(config.Prefix) {
		c.checkContainer(s, spec, broker, file)
	}
	isMain := slices.Contains(main, broker)
	switch {
	case subcommand != "serve" && s.text("kind") == "Terraform":
		s.fail(place, name+" does not run `serve`", "set its args to [serve, --stay-up]")
	case subcommand != "serve":
	case isMain && strings.HasSuffix(s.text("kind"), "Job"), !isMain && broker.text("restartPolicy") != "Always":
		s.fail(place, name+" never ends, so the pod hangs", "list it under initContainers, with restartPolicy: Always")
	case s.Settings != nil:
		s.checkSecrets(spec, broker, main)
	}
}

// checkContainer checks a container's settings. file is its --config.
func (c *checker) checkContainer(s *Subject, spec, container node, file string) {
	variables := container.list("env")
	file = cmp.Or(file, valueOf(named(variables, config.Prefix+"CONFIG")))
	volume, key := volumeOf(spec, container, file)
	content := cmp.Or(c.configMaps[s.text("metadata.namespace")+"/"+volume.text("configMap.name")], absent).key(key)
	if valueOf(named(variables, config.Prefix+"TARGETS")) == standIn || file != "" && !content.exists() {
		s.warn(container, "this container's settings are not checked, since they are not all in the input",
			"give check their ConfigMap too, with its variables filled in")
		return
	}
	s.checkSettings(container, file, content.Value, container.at("envFrom").exists())
}

// volumeOf finds the volume that holds a file of the container, and the file's path inside it.
func volumeOf(spec, container node, file string) (volume node, inVolume string) {
	name, longest := "", 0
	for _, mount := range container.list("volumeMounts") {
		folder := path.Clean(mount.text("mountPath"))
		if rest, holds := strings.CutPrefix(file+"/", folder+"/"); holds && len(folder) > longest {
			name, longest, inVolume = mount.text("name"), len(folder), path.Join(mount.text("subPath"), rest)
		}
	}
	return named(spec.list("volumes"), name), inVolume
}

// named finds the item of a list that has this name.
func named(items []node, name string) node {
	if i := slices.IndexFunc(items, func(item node) bool { return item.text("name") == name }); i >= 0 && name != "" {
		return items[i]
	}
	return absent
}

// checkSecrets checks that only the sidecar can read its tokens, and that its own token is for the hub.
func (s *Subject) checkSecrets(spec, broker node, main []node) {
	for _, file := range secretFiles(s.Settings) {
		volume, inVolume := volumeOf(spec, broker, file)
		for _, container := range main {
			mount := named(container.list("volumeMounts"), volume.text("name"))
			if container != broker && mount.exists() {
				s.fail(mount, "another container mounts this volume too, and so can read the secret in "+file,
					"mount that volume in the sidecar alone")
			}
		}
		for _, source := range volume.list("projected.sources") {
			token, hub := source.at("serviceAccountToken"), hubOf(s.Settings)
			audience := token.text("audience")
			if token.text("path") == inVolume && hub != "" && audience != hub && !isUnknown(audience) {
				s.fail(token, fmt.Sprintf("the pod's token has the audience %q, so the hub refuses it", audience),
					"set its audience to the hub's url, "+hub)
			}
		}
	}
}

// secretFiles leaves out a client certificate's key, since a tool without the proxy reads it too.
func secretFiles(settings *config.Config) (files []string) {
	for _, secret := range settings.Secrets() {
		files = append(files, secret.File)
	}
	slices.Sort(files)
	return slices.Compact(files)
}

// hubOf is the URL of the hub that these settings ask. It is empty if they ask none, or if the input does not tell.
func hubOf(settings *config.Config) string {
	if settings == nil || !settings.FromHub || isUnknown(settings.Shared.Exchange.IssuerURL) {
		return ""
	}
	return settings.Shared.Exchange.IssuerURL
}
