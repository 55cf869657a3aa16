package proxy

import (
	"fmt"
	"sync/atomic"
)

// A Limit bounds the requests that are under way in the proxies that share it.
// A watch, an upgraded connection and an HTTP/2 stream each count until they end.
// A nil Limit admits all.
type Limit struct {
	most int64
	open atomic.Int64
}

// NewLimit admits so many requests at a time.
func NewLimit(requests int) *Limit { return &Limit{most: int64(requests)} }

// enter refuses at once, since a queue behind watches would never move.
func (l *Limit) enter() *Refusal {
	if l == nil || l.open.Add(1) <= l.most {
		return nil
	}
	l.open.Add(-1)
	return Unavailable(fmt.Sprintf("the proxy is at its limit of %d requests at a time", l.most), "find the client that leaves watches or streams open")
}

func (l *Limit) leave() {
	if l != nil {
		l.open.Add(-1)
	}
}
