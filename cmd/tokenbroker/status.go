package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/fault"
)

func (in *invocation) status(ctx context.Context) error {
	socket, err := in.Socket()
	if hub, isRunning := in.RunningHub(); isRunning {
		socket, err = hub, nil
	}
	if err != nil {
		return err
	}
	return in.showStatus(ctx, socket)
}

func (in *invocation) showStatus(ctx context.Context, socket client.Client) error {
	status, err := socket.Status(ctx)
	switch {
	case err != nil:
		return err
	case in.output == "json":
		return resultAsJSON(status)
	}
	return result(statusText(status))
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
			fmt.Fprintf(&out, "\n%s: last error, %s ago: %s\n",
				t.Name, time.Since(t.LastErrorAt).Truncate(time.Second), fault.WithOperationID(t.LastError))
			if t.State != "ok" && t.LastError.Hint != "" {
				fmt.Fprintf(&out, "%s: hint: %s\n", t.Name, t.LastError.Hint)
			}
		}
		if t.ClockSkew != 0 {
			fmt.Fprintf(&out, "\n%s: the issuer's clock differs from this one by %s\n",
				t.Name, time.Duration(t.ClockSkew)*time.Second)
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
