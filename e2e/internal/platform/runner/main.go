// Command runner stands in for tofu-controller's runner. It finds OpenTofu on
// PATH as that does, and takes the steps in its arguments through terraform-exec.
// With no arguments it is the container's main process: it logs when it started
// and which OpenTofu it found, and waits.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/hashicorp/terraform-exec/tfexec"
)

// hasChanges is false after a plan that would change nothing.
var hasChanges = true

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
	if len(steps) == 0 {
		fmt.Println(time.Now().UnixNano(), program)
		time.Sleep(24 * time.Hour)
		return nil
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
		if step == "apply" && !hasChanges {
			continue // The controller applies no empty plan, which could still rewrite the state.
		}
		if err := take(ctx, tofu, step); err != nil {
			return fmt.Errorf("step %s: %w", step, err)
		}
	}
	return nil
}

func take(ctx context.Context, tofu *tfexec.Terraform, step string) (err error) {
	if workspace, isNamed := strings.CutPrefix(step, "workspace="); isNamed {
		if tofu.WorkspaceSelect(ctx, workspace) != nil {
			return tofu.WorkspaceNew(ctx, workspace)
		}
		return nil
	}
	switch step {
	case "init":
		// Of a failed init, and of no other step, the real runner reports standard error alone.
		var stderr strings.Builder
		tofu.SetStderr(&stderr)
		defer tofu.SetStderr(io.Discard)
		if tofu.Init(ctx) != nil {
			err = errors.New(stderr.String())
		}
	case "plan":
		hasChanges, err = tofu.Plan(ctx, tfexec.Out("tfplan"))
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
