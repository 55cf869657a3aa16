package check

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// read collects the objects of an input. One without any is a settings file, and is checked as that.
func (c *checker) read(input Input) {
	file, content := &Subject{Name: input.Name}, text.Decode(input.Content)
	c.subjects = append(c.subjects, file)
	fail := func(line int, message, hint string) {
		file.fail(node{}, fmt.Sprintf("%s:%d: %s", input.Name, line, message), hint)
	}
	decoder, hasContent, hasObjects := yaml.NewDecoder(strings.NewReader(content)), false, false
	sizes, budget := map[*yaml.Node]int{}, len(content)+100_000
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			break
		}
		if syntax, ok := errors.AsType[*yaml.LoadError](err); err != nil {
			if hasContent = true; !hasObjects && !strings.Contains(content, "apiVersion") {
				break
			}
			line := 1
			if ok {
				line = max(syntax.Mark.Line, 1)
			}
			// The library's own words can quote the input, which may hold a Secret.
			fail(line, "this is not valid YAML",
				"indent with spaces, and close quotes and brackets; give a template to check only once it is rendered")
			return
		}
		if budget -= resolveAliases(&document, sizes, budget); budget == 0 {
			fail(document.Line, "aliases expand too far", "use fewer of them")
			return
		}
		for _, root := range document.Content {
			hasContent = hasContent || node{root}.exists()
			hasObjects = c.addObject(node{root}, input.Name) || hasObjects
		}
	}
	if !hasContent {
		fail(1, "there is nothing to check", "if a command such as `kustomize build` wrote this, read its error above")
	} else if !hasObjects {
		var problems []error
		file.Settings, problems = config.CheckOffline(config.Sources{
			FileFlag: input.Name, Content: input.Content, Environ: c.Environ, SecretsComeLater: true,
		})
		for _, problem := range problems {
			file.Findings = append(file.Findings, Finding{Error: fault.From(problem)})
		}
	}
}

// addObject reports whether the node is a Kubernetes object.
func (c *checker) addObject(n node, input string) bool {
	kind, name := n.text("kind"), n.text("metadata.namespace")+"/"+n.text("metadata.name")
	switch {
	case kind+n.text("apiVersion") == "":
		return false
	case kind == "ConfigMap":
		c.configMaps[name] = n.at("data")
	case strings.HasSuffix(kind, "List"):
		for _, item := range n.list("items") {
			c.addObject(item, input)
		}
	default:
		c.subjects = append(c.subjects,
			&Subject{Name: kind + " " + strings.TrimPrefix(name, "/"), node: n, input: input})
	}
	return true
}

// podPaths says where each kind of workload has the spec of its pod.
var podPaths = map[string]string{
	"Pod":         "spec",
	"Job":         "spec.template.spec",
	"Deployment":  "spec.template.spec",
	"StatefulSet": "spec.template.spec",
	"DaemonSet":   "spec.template.spec",
	"CronJob":     "spec.jobTemplate.spec.template.spec",
}

func (c *checker) checkObject(s *Subject) {
	switch kind := s.text("kind"); {
	case strings.HasPrefix(s.text("apiVersion"), "kustomize.config.k8s.io/"):
		s.fail(s.node, "this is a kustomization, not what it renders",
			"run `kustomize build FOLDER | tokenbroker check -`")
	case kind == "HelmRelease":
		s.checkRelease()
	case podPaths[kind] != "":
		spec := s.at(podPaths[kind])
		main := spec.list("containers")
		for _, container := range slices.Concat(spec.list("initContainers"), main) {
			if isBroker(container) {
				c.checkBroker(s, spec, container, main)
			}
		}
	case kind == "Terraform":
		c.checkRoot(s)
	case s.hasLabel() && (strings.EqualFold(kind, "Terraform") || strings.HasPrefix(s.text("apiVersion"), rootGroup)):
		s.fail(s.at("kind"), "it has the label "+label+", but its kind is "+kind+", so it gets no sidecar",
			"write `kind: Terraform`")
	}
}
