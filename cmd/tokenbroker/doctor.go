package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/cluster"
	"github.com/tokenbroker/tokenbroker/internal/connect"
	"github.com/tokenbroker/tokenbroker/internal/doctor"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/process"
	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/tools"
)

func (in *invocation) doctor(ctx context.Context) error {
	report, err := in.examine(ctx)
	if err != nil {
		report = doctor.BadSettings(err)
	}
	if in.output == "json" {
		err = resultAsJSON(report)
	} else {
		err = result(reportText(report))
	}
	for _, check := range report.Checks {
		if check.Result == client.Fail {
			return process.Exit{Status: fault.ExitCode(check.Code)}
		}
	}
	return err
}

func (in *invocation) examine(ctx context.Context) (client.Report, error) {
	if hub, isRunning := in.RunningHub(); isRunning {
		return hub.Doctor(ctx, in.args...)
	}
	c, err := in.Connect(ctx, "")
	if err != nil {
		return client.Report{}, err
	}
	report, err := c.Doctor(ctx, in.args...)
	if err != nil {
		return report, err
	}
	// A running broker has examined its own side. What follows concerns the caller's.
	var here source.Diagnosis
	if c.Config != nil && c.Config.Hub != nil {
		here.Warn("hub", "no hub runs here with these settings, so only its targets are checked",
			"for its accounts, keys and wall, run doctor where the hub runs, as its user and with its dir")
	}
	var inProcess []target.Spec
	if !c.Running {
		inProcess = c.Config.Targets
		if _, err := connect.Glance(ctx, client.Client{Dir: c.Dir}); err == nil {
			here.Warn("broker", "the broker that runs in "+c.Dir+" has other settings than these, "+
				"and it serves the wrapper, the kubeconfig and the token files there",
				"restart it with these settings, or examine it with `tokenbroker doctor --socket-only`")
		}
	}
	// These are all that `run` would stop at or warn of, in this environment and folder.
	ofTools, err := tools.Check(ctx, c.Request(in.args, 0), inProcess)
	if err != nil {
		here.Fail("tools", err)
	}
	ofWrapper, ofPod := doctor.ExamineWrapper(files.Dir(c.Dir)), doctor.ExaminePod(ctx, cluster.Own())
	return doctor.Extend(report, slices.Concat(here.Checks, ofWrapper, ofPod, ofTools)...), nil
}

func reportText(report client.Report) string {
	var out strings.Builder
	target := ""
	for _, check := range report.Checks {
		if check.Target != target {
			target = check.Target
			fmt.Fprintf(&out, "\n%s\n", target)
		}
		fmt.Fprintf(&out, "  %s  %-18s  %s\n", paint(check.Result), check.Name, check.Message)
		if check.Hint != "" {
			fmt.Fprintf(&out, "%28scure: %s\n", "", check.Hint)
		}
	}
	return out.String()
}

// paint writes a check's result in capitals, and in an ANSI colour for a terminal that wants one.
func paint(result string) string {
	word := strings.ToUpper(result)
	if os.Getenv("NO_COLOR") != "" || os.Getenv("TERM") == "dumb" || !isTerminal(os.Stdout) {
		return word
	}
	colours := map[string]string{client.Pass: "32", client.Warn: "33", client.Fail: "31", client.Skip: "2"}
	return "\x1b[" + colours[result] + "m" + word + "\x1b[0m"
}
