package renewal

import (
	"context"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
)

// A Need says which tokens would not do. An issuer makes a new token each time and
// can ignore it, but a hub would otherwise answer with the one that it has.
type Need struct {
	// MinTTL is what a waiting caller has asked for.
	MinTTL time.Duration
	// Refused is the last token that a service has refused.
	Refused exchange.Secret
}

type needKey struct{}

// WithNeed is the context for an attempt.
func WithNeed(ctx context.Context, need Need) context.Context {
	return context.WithValue(ctx, needKey{}, need)
}

// NeedOf is the Need of the attempt that ctx belongs to.
func NeedOf(ctx context.Context) Need {
	need, _ := ctx.Value(needKey{}).(Need)
	return need
}
