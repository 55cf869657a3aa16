// Command runner plays tofu-controller's runner: it finds OpenTofu on PATH as
// that does, and takes the steps in its arguments through terraform-exec.
package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/hashicorp/terraform-exec/tfexec"
)

func main() {
	if err := run(context.Background(), os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, steps []string) error {
	program, err := exec.LookPath("terraform")
	if err != nil {
		if program, err = exec.LookPath("tofu"); err != nil {
			return err
		}
	}
	tofu, err := tfexec.NewTerraform(".", program)
	if err != nil {
		return err
	}
	environment := map[string]string{}
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		environment[name] = value
	}
	if err := tofu.SetEnv(environment); err != nil {
		return err
	}
	// Standard error stays with terraform-exec, so only what it returns is printed.
	tofu.SetStdout(os.Stdout)
	for _, step := range steps {
		if err := take(ctx, tofu, step); err != nil {
			return fmt.Errorf("step %s: %w", step, err)
		}
	}
	return nil
}

func take(ctx context.Context, tofu *tfexec.Terraform, step string) (err error) {
	switch step {
	case "init":
		err = tofu.Init(ctx)
	case "plan":
		_, err = tofu.Plan(ctx, tfexec.Out("tfplan"))
	case "show":
		_, err = tofu.ShowPlanFile(ctx, "tfplan")
	case "apply":
		err = tofu.Apply(ctx, tfexec.DirOrPlan("tfplan"))
	case "output":
		_, err = tofu.Output(ctx)
	case "state":
		_, err = tofu.StatePull(ctx)
	default:
		err = fmt.Errorf("no step %q", step)
	}
	return err
}
