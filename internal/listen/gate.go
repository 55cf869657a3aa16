package listen

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"
)

// Limits bound what the listeners of one Gate hold together.
type Limits struct {
	// Proven is the most connections whose caller has shown who it is. At this limit a
	// new one takes the place of the one that has gone longest without a Hold.
	Proven int
	// Unproven is the most other connections. At this limit a new one takes the
	// place of an old one. If it is 0, connecting is proof enough, as on a socket
	// that only its owner may open.
	Unproven int
	// Patience is how long a new connection is safe from being replaced.
	Patience time.Duration
	// HeaderBytes is the most for a request's line and headers.
	HeaderBytes int
	// StopGrace is how long the requests under way get to finish at a stop.
	StopGrace time.Duration
}

// A limit on connections alone would not bound the memory, so unproven ones are
// also charged for what they send, in bytes of memory.
const (
	// fairShare is what each may always cost. It is enough for ordinary headers.
	fairShare = 16 << 10
	// A parsed header takes this much more than its line.
	lineCost = 100
	// An HTTP/2 stream holds a goroutine and buffers until the client takes its reply.
	streamCost = 12 << 10
)

// FullHint is the cure for an error of Hold.
const FullHint = "find the client that leaves connections open"

// A Gate decides which connections stay. Listeners that share one share its limits.
type Gate struct {
	limits Limits
	// vacancy wakes a listener that waits for an unproven connection's place.
	vacancy chan struct{}

	mu sync.Mutex
	// proven is in order of last use, and unproven in order of arrival.
	proven, unproven []*conn
}

// NewGate returns a Gate with no connections.
func NewGate(limits Limits) *Gate { return &Gate{limits: limits, vacancy: make(chan struct{}, 1)} }

// admit waits until c has a place among the unproven connections, or the server stops.
// Meanwhile the later ones queue in the kernel, in order, so a flood delays a caller
// but cannot overtake it.
func (g *Gate) admit(ctx context.Context, c *conn) {
	for wait := g.enter(c); wait > 0 && ctx.Err() == nil; wait = g.enter(c) {
		select {
		case <-time.After(wait):
		case <-g.vacancy:
		case <-ctx.Done():
		}
	}
}

// enter gives c a place, or else returns how long the connection that it would replace is still safe.
func (g *Gate) enter(c *conn) time.Duration {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.unproven) >= g.limits.Unproven {
		// The oldest quarter stays. Argo CD's client dials once for each of its services
		// as it starts, and may not use a connection until much later.
		old := g.unproven[len(g.unproven)/4]
		if wait := g.limits.Patience - time.Since(old.admitted); wait > 0 {
			return wait
		}
		g.drop(old)
	}
	c.admitted = time.Now()
	g.unproven = append(g.unproven, c)
	return 0
}

// hold gives c a place among the proven connections, and keeps it there until release.
func (g *Gate) hold(c *conn) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !c.proven.Load() && !c.gone.Load() {
		if len(g.proven) >= g.limits.Proven {
			idle := slices.IndexFunc(g.proven, func(other *conn) bool { return other.holds == 0 })
			if idle < 0 {
				return fmt.Errorf("the broker is at its limit of %d connections", g.limits.Proven)
			}
			g.drop(g.proven[idle])
		}
		g.vacate(c)
		g.proven = append(g.proven, c)
		c.proven.Store(true)
	}
	c.holds++
	return nil
}

// release puts c last in line for making way.
func (g *Gate) release(c *conn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	c.holds--
	if !c.gone.Load() {
		g.proven = append(without(g.proven, c), c)
	}
}

// drop closes c without TLS's farewell, which a peer that does not read could hold up. It needs g.mu.
func (g *Gate) drop(c *conn) {
	c.gone.Store(true)
	g.vacate(c)
	_ = c.socket.Close()
}

// vacate frees whichever place c has. It needs g.mu.
func (g *Gate) vacate(c *conn) {
	g.proven, g.unproven = without(g.proven, c), without(g.unproven, c)
	select {
	case g.vacancy <- struct{}{}:
	default:
	}
}

func without(all []*conn, c *conn) []*conn {
	return slices.DeleteFunc(all, func(other *conn) bool { return other == c })
}

// charge adds to the load of an unproven connection, and closes some until their sum is within
// the budget again. The heaviest go first, so one that keeps to its fair share is never among them.
func (g *Gate) charge(c *conn, cost int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	c.load += cost
	sum := 0
	for _, other := range g.unproven {
		sum += other.load
	}
	for sum > g.limits.Unproven*fairShare {
		heaviest := slices.MaxFunc(g.unproven, func(a, b *conn) int { return a.load - b.load })
		sum -= heaviest.load
		g.drop(heaviest)
	}
}
