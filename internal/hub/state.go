package hub

import (
	"cmp"
	"net"
	"net/http"
	"os"
	"reflect"
	"slices"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hub/callers"
	"github.com/tokenbroker/tokenbroker/internal/hub/grants"
	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// podAccount is where Kubernetes mounts the token and the CA of a pod's ServiceAccount.
const podAccount = "/var/run/secrets/kubernetes.io/serviceaccount/"

// A state is all that one version of the settings gives. It never changes.
type state struct {
	config   *config.Config
	verifier *callers.Verifier
	targets  *targets
	// replaced is closed once a later state is in force.
	replaced chan struct{}
}

// apply puts settings in force, whole or not at all. What they leave unchanged
// keeps its keys and tokens, so an edit of a grant costs no issuer anything.
func (h *Hub) apply(c *config.Config) (err error) {
	if c.Hub == nil {
		return fault.Usage("the settings have no hub section", "add one with url, tls_cert_file, tls_key_file, callers and grants, in the file that --config names")
	}
	old, next := h.state.Load(), &state{config: c, replaced: make(chan struct{})}
	if old != nil && old.config.Hub.URL == c.Hub.URL && slices.Equal(old.config.Hub.Callers, c.Hub.Callers) {
		next.verifier = old.verifier
	} else if next.verifier, err = newVerifier(c.Hub); err != nil {
		return err
	}
	if old != nil && old.targets.digest == digestOfTargets(c) {
		next.targets = old.targets
	} else if next.targets, err = h.startTargets(c); err != nil {
		return err
	}
	h.state.Store(next)
	if old != nil {
		h.retire(old, next)
	}
	return nil
}

func (h *Hub) retire(old, next *state) {
	close(old.replaced)
	if old.targets != next.targets {
		time.AfterFunc(writeLimit, old.targets.stop) // Requests under way still use them.
	}
	if old.targets != next.targets || !reflect.DeepEqual(old.config.Hub, next.config.Hub) {
		h.Log.Info("applied the new settings")
	}
	if c := next.config; c.Hub.Listen != old.config.Hub.Listen || c.MetricsAddr != old.config.MetricsAddr ||
		c.LogLevel != old.config.LogLevel || c.LogFormat != old.config.LogFormat {
		h.Log.Warn("hub.listen, metrics_addr, log_level and log_format change only with a restart")
	}
}

func newVerifier(settings *config.Hub) (*callers.Verifier, error) {
	var configs []callers.Config
	for _, caller := range settings.Callers {
		c := callers.Config{Name: caller.Name, Kind: caller.Kind, URL: cmp.Or(caller.IssuerURL, caller.URL)}
		if c.URL == "" {
			host, port := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")
			if host == "" {
				return nil, fault.Usage("caller "+caller.Name+" has no url, and the hub is not in a pod", "set url, ca_file and token_file on the caller")
			}
			c.URL, caller.CAFile = "https://"+net.JoinHostPort(host, cmp.Or(port, "443")), cmp.Or(caller.CAFile, podAccount+"ca.crt")
		}
		if caller.Kind == grants.Kubernetes {
			own := target.Secret{Setting: "token_file of caller " + caller.Name, File: cmp.Or(caller.TokenFile, podAccount+"token")}
			c.Token = func() (exchange.Secret, error) { return source.Read(own) }
		}
		c.Transport = transport.NewPool(transport.Route{CAFile: caller.CAFile}, func(t *http.Transport) {
			t.MaxConnsPerHost = callers.MaxConcurrent // Otherwise dials outlive their requests, and pile up on a slow server.
		})
		configs = append(configs, c)
	}
	return callers.New(settings.URL, configs), nil
}
