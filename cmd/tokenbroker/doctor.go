package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/connect"
	"github.com/tokenbroker/tokenbroker/internal/doctor"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/process"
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
			if check.Result == doctor.Fail {
				return process.Exit{Status: fault.ExitCode(check.Code)}
			}
		}
		return err
	}
	return cmd
}

func examine(ctx context.Context, g *connect.Flags, names []string) (client.Report, error) {
	c, err := g.Connect(ctx, "")
	if err != nil {
		return client.Report{}, err
	}
	return c.Doctor(ctx, names...)
}

func reportText(report client.Report) string {
	colours := map[string]string{doctor.Pass: green, doctor.Warn: yellow, doctor.Fail: red, doctor.Skip: faint}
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
