package connect

import (
	"log/slog"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/engine"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// Asking a hub for the targets and then for a token must fit into one caller's wait together.
func TestAWaitEndsWithThePatienceThatIsLeft(t *testing.T) {
	w := testkit.NewWorld(t)
	var asked atomic.Int32
	w.Intercept(testkit.On(testkit.DiscoveryPath, func(reply http.ResponseWriter, r *http.Request) {
		asked.Add(1)
		testkit.Hang(reply, r)
	}))
	local := testkit.Must(engine.New(engine.Options{Config: w.Config(), Log: slog.New(slog.DiscardHandler), OnDisk: true}))
	_, err := inProcess{Engine: local}.Token(t.Context(), "kubernetes", 0)
	if !fault.Is(err, fault.IssuerUnavailable) || asked.Load() > 0 {
		t.Errorf("with no time left, it asked %d times and got %v", asked.Load(), err)
	}
}
