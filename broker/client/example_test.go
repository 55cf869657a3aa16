package client_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
)

func ExampleClient_Token() {
	// In a runner's pod, client.DefaultDir finds the sidecar's folder. No broker runs in this one.
	broker := client.Client{Dir: "/nonexistent/tokenbroker"}
	token, err := broker.Token(context.Background(), "argocd", 5*time.Minute)
	if failure, ok := errors.AsType[*client.Error](err); ok {
		fmt.Printf("%s: %s\n", failure.Code, failure.Message)
		return
	}
	fmt.Println("good until", token.ExpiresAt)
	// Output: no_broker: no broker answers at /nonexistent/tokenbroker/broker.sock: none is running
}
