package harness

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

const runLimit = 3 * time.Minute

// A Command is a program to run. Of the test's environment it inherits PATH
// alone, so that no kubeconfig, proxy or credential of the developer reaches it.
type Command struct {
	Path string
	Args []string
	// Env holds NAME=value entries; the last for a name wins. HOME is an empty
	// folder unless it is set here.
	Env   []string
	Dir   string
	Stdin string
	// UID is the user and group to run as. It applies only when the tests run as root.
	UID int
	// Name stands for the program in messages, and Limit bounds Run. Both have defaults.
	Name  string
	Limit time.Duration
}

// A Result is what a finished program left.
type Result struct {
	Stdout, Stderr string
	ExitCode       int
}

// With returns the command with more arguments.
func (c Command) With(args ...string) Command {
	c.Args = slices.Concat(c.Args, args)
	return c
}

// WithEnv returns the command with more variables.
func (c Command) WithEnv(env ...string) Command {
	c.Env = slices.Concat(c.Env, env)
	return c
}

// Run waits for the program, whatever its exit code.
func (c Command) Run(t testing.TB) Result {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(c.Limit, runLimit))
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := c.prepare(ctx, t)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && (!exited || ctx.Err() != nil) {
		t.Fatalf("%s: %v\n%s%s", c.name(), errors.Join(err, ctx.Err()), &stdout, &stderr)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Output returns the standard output of a program that must succeed.
func (c Command) Output(t testing.TB) string {
	t.Helper()
	result := c.Run(t)
	if result.ExitCode != 0 {
		t.Fatalf("%s %q: exit code %d\n%s%s", c.name(), c.Args, result.ExitCode, result.Stdout, result.Stderr)
	}
	return result.Stdout
}

// AwaitSuccess runs the program until it succeeds.
func (c Command) AwaitSuccess(t testing.TB) {
	t.Helper()
	Eventually(t, c.name()+" to succeed", func() error {
		if result := c.Run(t); result.ExitCode != 0 {
			return errors.New(result.Stdout + result.Stderr)
		}
		return nil
	})
}

// Own gives a file or folder to a Command's UID.
func Own(t testing.TB, path string, uid int) {
	t.Helper()
	if switchesUser(uid) {
		testkit.Check(t, os.Chown(path, uid, uid))
	}
}

func switchesUser(uid int) bool { return uid != 0 && os.Geteuid() == 0 }

func (c Command) name() string { return cmp.Or(c.Name, filepath.Base(c.Path)) }

func (c Command) prepare(ctx context.Context, t testing.TB) *exec.Cmd {
	t.Helper()
	home := TempDir(t)
	Own(t, home, c.UID)
	cmd := exec.CommandContext(ctx, c.Path, c.Args...)
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + home}, c.Env...)
	cmd.Dir = c.Dir
	if c.Dir == "" {
		cmd.Dir = home
	}
	if c.Stdin != "" {
		cmd.Stdin = strings.NewReader(c.Stdin)
	}
	// A child that outlives the program must not hold Wait up through a pipe.
	cmd.WaitDelay = 5 * time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{}
	dieWithParent(cmd.SysProcAttr)
	if switchesUser(c.UID) {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(c.UID), Gid: uint32(c.UID)}
	}
	return cmd
}
