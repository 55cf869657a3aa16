package check

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/tokenbroker/tokenbroker/internal/text"
)

// A scalar is one value of a manifest, and where it was written.
type scalar struct {
	text string
	// line is zero if the value is absent.
	line int
	// isString is false for true and 8790, which the API server refuses in place of a string.
	isString bool
}

// UnmarshalYAML implements yaml.Unmarshaler.
func (s *scalar) UnmarshalYAML(node *yaml.Node) error {
	*s = scalar{text: node.Value, line: node.Line, isString: node.ShortTag() == "!!str"}
	return nil
}

// An object has those fields of a Kubernetes object that the checks read.
type object struct {
	Kind     scalar
	Metadata metadata
	Data     map[string]scalar
	Spec     objectSpec

	input string
}

type metadata struct {
	Name, Namespace     string
	Labels, Annotations map[string]scalar
}

// An objectSpec covers every kind that describes a pod.
type objectSpec struct {
	// Pod is the spec of a Pod.
	Pod podSpec `yaml:",inline"`
	// Template is that of a Job, a Deployment and their like.
	Template    podTemplate
	JobTemplate struct {
		Spec struct{ Template podTemplate }
	} `yaml:"jobTemplate"`
	RunnerPodTemplate podTemplate `yaml:"runnerPodTemplate"`
	RetryStrategy     string      `yaml:"retryStrategy"`
}

type podTemplate struct {
	Metadata metadata
	Spec     podSpec
}

type podSpec struct {
	InitContainers   []container `yaml:"initContainers"`
	Containers       []container
	Volumes          []volume
	ImagePullSecrets []reference `yaml:"imagePullSecrets"`
	// Own holds the pod's securityContext. A runnerPodTemplate also puts the
	// runner container's fields here, beside the pod's.
	Own container `yaml:",inline"`
}

type container struct {
	Name            scalar
	Image           scalar
	Command, Args   []string
	RestartPolicy   string `yaml:"restartPolicy"`
	Env             []variable
	EnvFrom         []variableSource `yaml:"envFrom"`
	VolumeMounts    []mount          `yaml:"volumeMounts"`
	SecurityContext struct {
		RunAsUser scalar `yaml:"runAsUser"`
		FSGroup   scalar `yaml:"fsGroup"`
	} `yaml:"securityContext"`
	StartupProbe *struct{} `yaml:"startupProbe"`
	Lifecycle    struct {
		PostStart *struct{} `yaml:"postStart"`
	}
}

type variable struct {
	Name, Value scalar
	ValueFrom   *struct {
		ConfigMapKeyRef reference `yaml:"configMapKeyRef"`
	} `yaml:"valueFrom"`
}

type variableSource struct {
	Prefix       string
	ConfigMapRef reference `yaml:"configMapRef"`
}

type reference struct{ Name, Key string }

type mount struct {
	Name      scalar
	MountPath string `yaml:"mountPath"`
	SubPath   string `yaml:"subPath"`
	ReadOnly  bool   `yaml:"readOnly"`
}

type volume struct {
	Name              scalar
	Secret, Projected *volumeSource
	ConfigMap         *volumeSource `yaml:"configMap"`
	// Others holds every other source by its name, such as emptyDir and csi.
	Others map[string]*struct{} `yaml:",inline"`
}

// A volumeSource is a Secret, a ConfigMap, or a projection of several.
type volumeSource struct {
	Name        string
	SecretName  string `yaml:"secretName"`
	DefaultMode *int   `yaml:"defaultMode"`
	Items       []struct{ Key, Path string }
	Sources     []struct {
		Token *struct{ Path, Audience string } `yaml:"serviceAccountToken"`
	}
}

func (o object) String() string {
	return o.Kind.text + " " + strings.TrimPrefix(o.Metadata.Namespace+"/"+o.Metadata.Name, "/")
}

// template is the pod that the object describes. The second result is false for other kinds.
func (o object) template() (podTemplate, bool) {
	switch o.Kind.text {
	case "Pod":
		return podTemplate{o.Metadata, o.Spec.Pod}, true
	case "Job", "Deployment", "StatefulSet", "DaemonSet":
		return o.Spec.Template, true
	case "CronJob":
		return o.Spec.JobTemplate.Spec.Template, true
	case "Terraform":
		return o.Spec.RunnerPodTemplate, true
	}
	return podTemplate{}, false
}

// A parser collects the objects of one input.
type parser struct {
	input    string
	objects  []object
	findings []Finding
}

// parse returns the objects that matter. An input in which no document has a
// kind or an apiVersion is a settings file instead.
func parse(input Input) (objects []object, isSettings bool, findings []Finding) {
	p := parser{input: input.Name}
	decoder := yaml.NewDecoder(strings.NewReader(text.Decode(input.Content)))
	documents, manifests := 0, 0
	for {
		var node yaml.Node
		err := decoder.Decode(&node)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil && manifests == 0 && !strings.Contains(text.Decode(input.Content), "apiVersion") {
			return nil, true, nil
		}
		if err != nil {
			// The library's own words can quote the input, which may hold a Secret.
			p.problem(lineOf(err, 1), "this is not valid YAML", "indent with spaces, and close quotes and brackets; give a template to check only once it is rendered")
			return p.objects, false, p.findings
		}
		if len(node.Content) > 0 && node.Content[0].ShortTag() != "!!null" {
			documents++
			if p.document(node.Content[0], true) {
				manifests++
			}
		}
	}
	if documents == 0 {
		p.problem(1, "there is nothing to check", "if a command such as `kustomize build` wrote this, read its error above")
	}
	return p.objects, documents > 0 && manifests == 0, p.findings
}

// document reports whether the node is a Kubernetes object.
func (p *parser) document(node *yaml.Node, mayBeList bool) bool {
	var head struct {
		APIVersion string `yaml:"apiVersion"`
		Kind       scalar
		Items      []yaml.Node
	}
	_ = node.Decode(&head) // Whatever does not fit is no object, or is reported below.
	o := object{Kind: head.Kind, input: p.input}
	_, hasPod := o.template()
	switch {
	case strings.HasPrefix(head.APIVersion, "kustomize.config.k8s.io/"):
		p.problem(node.Line, "this is a kustomization, not what it renders", "run `kustomize build FOLDER | tokenbroker check -`")
	case mayBeList && strings.HasSuffix(head.Kind.text, "List"):
		for _, item := range head.Items {
			p.document(&item, false)
		}
	case hasPod || head.Kind.text == "ConfigMap":
		if err := node.Decode(&o); err == nil {
			p.objects = append(p.objects, o)
		} else if mentionsBroker(node) {
			p.problem(lineOf(err, node.Line), fmt.Sprintf("this %s has a key twice, or a value of the wrong shape", head.Kind.text),
				"compare it with `kubectl explain`; a list needs a dash before each item")
		}
	}
	return head.APIVersion != "" || head.Kind.text != ""
}

func (p *parser) problem(line int, message, hint string) {
	p.findings = append(p.findings, at(p.input, line, "", message, hint))
}

func lineOf(err error, otherwise int) int {
	if failure, ok := errors.AsType[*yaml.LoadError](err); ok && failure.Mark.Line > 0 {
		return failure.Mark.Line
	}
	return otherwise
}

func mentionsBroker(node *yaml.Node) bool {
	return strings.Contains(strings.ToLower(node.Value), program) || slices.ContainsFunc(node.Content, mentionsBroker)
}

// configMaps holds the data of each ConfigMap in the input.
type configMaps map[[2]string]object

func indexConfigMaps(objects []object) configMaps {
	index := configMaps{}
	for _, o := range objects {
		if o.Kind.text == "ConfigMap" {
			index[[2]string{o.Metadata.Namespace, o.Metadata.Name}] = o
		}
	}
	return index
}
