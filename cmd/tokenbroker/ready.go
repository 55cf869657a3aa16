package main

import (
	"cmp"
	"context"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/fault"
)

func (in *invocation) ready(ctx context.Context) error {
	// A sidecar with --stay-up is ready whatever is wrong with the settings that this command shares.
	socket, wrong := in.Socket()
	if socket.Dir == "" {
		return wrong
	}
	// A broker that is up holds the request until it is ready, so only the socket is polled for.
	for deadline := time.Now().Add(in.wait); ; time.Sleep(5 * time.Millisecond) {
		err := socket.Ready(ctx)
		if err == nil {
			return nil
		}
		if !fault.Is(err, client.NoBroker) || time.Now().After(deadline) {
			return cmp.Or(wrong, err)
		}
	}
}
