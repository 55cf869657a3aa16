package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/cluster"
	"github.com/tokenbroker/tokenbroker/internal/connect"
	"github.com/tokenbroker/tokenbroker/internal/doctor"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/process"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/tools"
)

func newDoctorCommand(g *connect.Flags) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "doctor [TARGET...]",
		Short:             "Check each link from the settings to the service, and say how to mend what fails",
		ValidArgsFunction: completeTargets(g),
	}
	format := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, targets []string) error {
		report, err := examine(cmd.Context(), g, targets)
		if err != nil {
			report = doctor.BadSettings(err)
		}
		if *format == "json" {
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
	return cmd
}

func examine(ctx context.Context, g *connect.Flags, names []string) (client.Report, error) {
	if hub, isRunning := g.RunningHub(); isRunning {
		return hub.Doctor(ctx, names...)
	}
	c, err := g.Connect(ctx, "")
	if err != nil {
		return client.Report{}, err
	}
	report, err := c.Doctor(ctx, names...)
	if err != nil {
		return report, err
	}
	if c.Config != nil && c.Config.Hub != nil {
		report = doctor.Extend(report, client.Check{
			Name: "hub", Result: client.Warn, Message: "no hub runs here with these settings, so only its targets are checked",
			Hint: "for its accounts, keys and wall, run doctor where the hub runs, as its user and with its dir",
		})
	}
	// A running broker has examined its own side. What follows concerns the caller's.
	report = doctor.Extend(report, checkOtherBroker(ctx, c)...)
	report = doctor.Extend(report, doctor.ExamineWrapper(files.Dir(c.Dir))...)
	report = doctor.Extend(report, doctor.ExaminePod(ctx, cluster.Own())...)
	return doctor.Extend(report, checkTools(ctx, c, names)...), nil
}

// checkOtherBroker warns when the report is not about the broker that serves the folder.
func checkOtherBroker(ctx context.Context, c connect.Connection) []client.Check {
	ctx, cancel := context.WithTimeout(ctx, budget.Glance)
	defer cancel()
	if _, err := (client.Client{Dir: c.Dir}).Targets(ctx); c.Running || err != nil {
		return nil
	}
	return []client.Check{{
		Name: "broker", Result: client.Warn,
		Message: text.Safe("the broker that runs in " + c.Dir + " has other settings than these, and it serves the wrapper, the kubeconfig and the token files there"),
		Hint:    "restart it with these settings, or examine it with `tokenbroker doctor --socket-only`",
	}}
}

// checkTools finds all that `run` would stop at or warn of, in this environment and folder.
func checkTools(ctx context.Context, c connect.Connection, names []string) []client.Check {
	const name = "tools"
	var inProcess []target.Spec
	if !c.Running {
		inProcess = c.Config.Targets
	}
	checks, err := tools.Check(ctx, c.Request(names, 0), inProcess)
	if err != nil {
		failure := fault.From(err)
		return []client.Check{{Name: name, Result: client.Fail, Message: failure.Message, Hint: failure.Hint, Code: failure.Code}}
	}
	return checks
}

func reportText(report client.Report) string {
	colours := map[string]string{client.Pass: green, client.Warn: yellow, client.Fail: red, client.Skip: faint}
	var out strings.Builder
	target := ""
	for _, check := range report.Checks {
		if check.Target != target {
			target = check.Target
			fmt.Fprintf(&out, "\n%s\n", target)
		}
		fmt.Fprintf(&out, "  %s  %-18s  %s\n", paint(colours[check.Result], strings.ToUpper(check.Result)), check.Name, check.Message)
		if check.Hint != "" {
			fmt.Fprintf(&out, "        %-18s  cure: %s\n", "", check.Hint)
		}
	}
	return out.String()
}
