package listen

import (
	"cmp"
	"fmt"
	"net"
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

// FullHint is the cure for an error of Prove or Hold.
const FullHint = "find the client that leaves connections open"

// A Gate decides which connections stay. Listeners that share one share its limits.
type Gate struct {
	limits Limits
	// vacancy wakes a listener that waits for an unproven connection's place.
	vacancy chan struct{}

	mu sync.Mutex
	// proven is in order of last use.
	proven []*conn
	// unproven is in order of arrival, and load is the sum of their loads.
	unproven []*conn
	load     int
}

// NewGate returns a Gate with no connections.
func NewGate(limits Limits) *Gate { return &Gate{limits: limits, vacancy: make(chan struct{}, 1)} }

// admit waits until c has a place among the unproven connections. Meanwhile the
// later ones queue in the kernel, in order, so a flood delays a caller but cannot
// overtake it.
func (g *Gate) admit(c *conn, closed <-chan struct{}) error {
	for {
		oldest, wait := g.enter(c)
		if oldest == nil {
			return nil
		}
		if wait <= 0 {
			oldest.drop()
			continue
		}
		select {
		case <-time.After(wait):
		case <-g.vacancy:
		case <-closed:
			return net.ErrClosed
		}
	}
}

// enter gives c a free place, or else returns the connection to replace and how
// long that is still safe.
func (g *Gate) enter(c *conn) (*conn, time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.unproven) < g.limits.Unproven {
		c.admitted, c.waiting = time.Now(), true
		g.unproven = append(g.unproven, c)
		return nil, 0
	}
	// The oldest quarter stays. Argo CD's client dials once for each of its services
	// as it starts, and may not use a connection until much later.
	oldest := g.unproven[len(g.unproven)/4]
	return oldest, g.limits.Patience - time.Since(oldest.admitted)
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
			_ = g.proven[idle].socket.Close()
			g.proven = without(g.proven, g.proven[idle])
		}
		g.proven = append(g.proven, c)
		c.proven.Store(true)
		g.vacate(c)
	}
	c.holds++
	return nil
}

// release puts c last in line for making way.
func (g *Gate) release(c *conn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	c.holds--
	if slices.Contains(g.proven, c) {
		g.proven = append(without(g.proven, c), c)
	}
}

func (g *Gate) leave(c *conn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	c.gone.Store(true)
	g.proven = without(g.proven, c)
	g.vacate(c)
}

func without(all []*conn, c *conn) []*conn {
	return slices.DeleteFunc(all, func(other *conn) bool { return other == c })
}

// vacate frees c's place among the unproven connections. It needs g.mu.
func (g *Gate) vacate(c *conn) {
	if !c.waiting {
		return
	}
	g.unproven = without(g.unproven, c)
	g.load -= c.load
	c.waiting, c.load = false, 0
	select {
	case g.vacancy <- struct{}{}:
	default:
	}
}

// charge adds to c's load, and returns the connections to close so that the sum
// is within the budget again. The heaviest go first, so one that keeps to its
// fair share is never among them.
func (g *Gate) charge(c *conn, cost int) (heaviest []*conn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if c.waiting {
		c.load += cost
		g.load += cost
	}
	for g.load > g.limits.Unproven*fairShare {
		victim := slices.MaxFunc(g.unproven, func(a, b *conn) int { return cmp.Compare(a.load, b.load) })
		g.vacate(victim)
		heaviest = append(heaviest, victim)
	}
	return heaviest
}

func (g *Gate) discharge(c *conn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.load -= c.load
	c.load = 0
}
