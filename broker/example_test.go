package broker_test

import (
	"context"
	"fmt"
	"time"

	"github.com/tokenbroker/tokenbroker/broker"
	"github.com/tokenbroker/tokenbroker/exchange"
)

func Example() {
	attempts := 0
	// A real Source would call exchange.Client.Exchange.
	source := func(context.Context) (exchange.Token, error) {
		attempts++
		return exchange.Token{Value: exchange.NewSecret("short-lived"), ExpiresAt: time.Now().Add(15 * time.Minute)}, nil
	}
	tokens := broker.New(broker.Config{Sources: map[string]broker.Source{"argocd": source}})
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go tokens.Run(ctx)

	for range 3 {
		token, err := tokens.Token(ctx, "argocd", time.Minute)
		fmt.Println(token.Value.Reveal(), err)
	}
	fmt.Println("attempts:", attempts)
	// Output:
	// short-lived <nil>
	// short-lived <nil>
	// short-lived <nil>
	// attempts: 1
}
