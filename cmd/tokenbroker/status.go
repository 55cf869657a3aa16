package main

import (
	"cmp"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/connect"
	"github.com/tokenbroker/tokenbroker/internal/fault"
)

func newStatusCommand(g *connect.Flags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show each target's identity, time left, next renewal and last error",
		Args:  noArgs,
	}
	format := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		socket, err := g.Socket()
		if hub, isRunning := g.RunningHub(); isRunning {
			socket, err = hub, nil
		}
		if err != nil {
			return err
		}
		status, err := socket.Status(cmd.Context())
		switch {
		case err != nil:
			return err
		case *format == "json":
			return resultAsJSON(status)
		}
		return result(statusText(status))
	}
	return cmd
}

func statusText(status client.Status) string {
	var out strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "TARGET\tSTATE\tIDENTITY\tTIME LEFT\tNEXT RENEWAL\tPROXY")
	for _, t := range status.Targets {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n",
			t.Name, t.State, cmp.Or(t.Identity, "-"), timeLeft(t), nextRenewal(t), cmp.Or(t.Proxy, "-"))
	}
	_ = table.Flush()
	if status.Hub != "" {
		fmt.Fprintf(&out, "\nThrough the hub at %s, which knows this broker as %s.\n", status.Hub, status.Caller)
	}
	for _, t := range status.Targets {
		if t.LastError != nil {
			fmt.Fprintf(&out, "\n%s: last error, %s ago: %s\n", t.Name, time.Since(t.LastErrorAt).Truncate(time.Second), fault.WithOperationID(t.LastError))
			if t.State != "ok" && t.LastError.Hint != "" {
				fmt.Fprintf(&out, "%s: hint: %s\n", t.Name, t.LastError.Hint)
			}
		}
		if t.ClockSkew != 0 {
			fmt.Fprintf(&out, "\n%s: the issuer's clock differs from this one by %s\n", t.Name, time.Duration(t.ClockSkew)*time.Second)
		}
	}
	return out.String()
}

func timeLeft(t client.TargetStatus) string {
	switch {
	case t.ExpiresIn > 0:
		return (time.Duration(t.ExpiresIn) * time.Second).String()
	case t.State == "ok":
		return "no expiry"
	}
	return "-"
}

func nextRenewal(t client.TargetStatus) string {
	if t.NextRenewal.IsZero() {
		return "-"
	}
	return "in " + max(time.Until(t.NextRenewal), 0).Round(time.Second).String()
}
