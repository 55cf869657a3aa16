package check

import (
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/yamltree"
)

// read collects the objects of an input. One without any is a settings file, and is checked as that.
func (c *checker) read(input Input) {
	file := &Subject{Name: input.Name}
	c.subjects = append(c.subjects, file)
	documents, err := yamltree.Parse(input.Name, input.Content)
	hasObjects := false
	for _, document := range documents {
		hasObjects = c.addObject(document, input.Name) || hasObjects
	}
	var problems []error
	switch {
	case err != nil:
		problems = append(problems, err)
	case documents == nil:
		problems = append(problems, yamltree.Mistake(input.Name, 1, "there is nothing to check",
			"if a command such as `kustomize build` wrote this, read its error above"))
	case !hasObjects:
		file.Settings, problems = config.CheckOffline(config.Sources{
			FileFlag: input.Name, Content: input.Content, Inherit: true, SecretsComeLater: true,
		})
	}
	for _, problem := range problems {
		file.fail(node{}, problem.Error(), fault.From(problem).Hint)
	}
}

// addObject reports whether the node is a Kubernetes object.
func (c *checker) addObject(n node, input string) bool {
	kind, name := n.TextAt("kind"), n.TextAt("metadata.namespace")+"/"+n.TextAt("metadata.name")
	switch {
	case kind+n.TextAt("apiVersion") == "":
		return false
	case kind == "ConfigMap":
		c.configMaps[name] = n.At("data")
	case strings.HasSuffix(kind, "List"):
		for _, item := range n.ListAt("items") {
			c.addObject(item, input)
		}
	default:
		c.subjects = append(c.subjects,
			&Subject{Name: kind + " " + strings.TrimPrefix(name, "/"), node: n, input: input})
	}
	return true
}

// podPaths are where a Pod, a CronJob and any other workload have the spec of their pod.
var podPaths = []string{"spec", "spec.jobTemplate.spec.template.spec", "spec.template.spec"}

func (c *checker) checkObject(s *Subject) {
	switch kind := s.TextAt("kind"); {
	case strings.HasPrefix(s.TextAt("apiVersion"), "kustomize.config.k8s.io/"):
		s.fail(s.node, "this is a kustomization, not what it renders",
			"run `kustomize build FOLDER | tokenbroker check -`")
	case kind == "HelmRelease":
		s.checkRelease()
	case kind == "Terraform":
		c.checkRoot(s)
	case s.hasLabel() && strings.HasPrefix(s.TextAt("apiVersion"), "infra.contrib.fluxcd.io/"):
		s.fail(s.At("kind"), "it has the sidecar's label, but its kind is "+kind+", so it gets no sidecar",
			"write `kind: Terraform`")
	}
	for _, path := range podPaths {
		spec := s.At(path)
		main := spec.ListAt("containers")
		for _, container := range slices.Concat(spec.ListAt("initContainers"), main) {
			if isBroker(container) {
				c.checkBroker(s, spec, container, main)
			}
		}
	}
}
