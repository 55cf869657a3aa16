package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/credential"
	"github.com/tokenbroker/tokenbroker/internal/doctor"
	"github.com/tokenbroker/tokenbroker/internal/fault"
)

func newDoctorCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "doctor [TARGET...]",
		Short:             "Check each link from the settings to the service, and say how to mend what fails",
		ValidArgsFunction: g.completeTargets,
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
				return exitStatus(fault.ExitCode(check.Code))
			}
		}
		return err
	}
	return cmd
}

func examine(ctx context.Context, g *globals, names []string) (client.Report, error) {
	c, err := g.connect(ctx, "")
	if err != nil {
		return client.Report{}, err
	}
	if c.own == nil {
		return c.socket.Doctor(ctx, names...)
	}
	targets, err := c.own.Select(names)
	if err != nil {
		return client.Report{}, err
	}
	issuer := credential.NewIssuer(c.own.IssuerCA)
	var patients []doctor.Patient
	for _, target := range targets {
		source, err := credential.NewSource(target, issuer)
		if err != nil {
			return client.Report{}, err
		}
		patients = append(patients, doctor.Patient{Source: source, Fetch: source.Fetch})
	}
	return doctor.Examine(ctx, c.own, patients), nil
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
