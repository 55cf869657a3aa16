package hub

import (
	"cmp"
	"reflect"

	"github.com/tokenbroker/tokenbroker/internal/cluster"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hub/callers"
	"github.com/tokenbroker/tokenbroker/internal/hub/grants"
	"github.com/tokenbroker/tokenbroker/internal/target"
)

// A snapshot is all that one version of the settings gives. It never changes.
type snapshot struct {
	config   *config.Config
	verifier callers.Verifier
	// credentials are by the ID of their Spec: a target's name, and the account if it has one.
	credentials map[string]*credential
}

// snapshot returns the settings that are in force.
func (h *Hub) snapshot() *snapshot {
	h.applying.RLock()
	defer h.applying.RUnlock()
	return h.current
}

// settings is the hub section that is in force.
func (h *Hub) settings() *config.Hub { return h.snapshot().config.Hub }

// apply puts settings in force, whole or not at all. Each caller and each target that they leave
// unchanged keeps its keys, verdicts, token and connections, so an edit costs only what it changes.
func (h *Hub) apply(c *config.Config) error {
	if c.Hub == nil {
		return fault.Usage("the settings have no hub section",
			"add one with url, callers and grants, in the file that --config names")
	}
	platforms, err := h.platforms(c.Hub)
	if err != nil {
		return err
	}
	old := h.snapshot()
	if old.config == nil {
		err = h.openState(c.Hub.State)
	} else if old.config.Hub.State != c.Hub.State {
		err = fault.Usage("hub.state changes only with a restart", "restart the hub")
	}
	if err != nil {
		return err
	}
	next := &snapshot{c, callers.New(platforms, old.verifier), map[string]*credential{}}
	var fetched []target.Spec
	for _, spec := range c.HubSpecs() {
		kept := old.credentials[spec.ID()]
		if kept == nil || !reflect.DeepEqual(kept.spec, spec) {
			if kept, err = h.newCredential(spec); err != nil {
				return err
			}
		}
		next.credentials[spec.ID()] = kept
		// Each caller's own broker logs in to Vault, so that its end revokes no other's token.
		if spec.VaultRole = ""; spec.Credential.Kind != target.Signed {
			fetched = append(fetched, spec)
		}
	}

	// The keeper goes first, so that no target of a new issuer is given an API token of the old one.
	if h.keeper != nil {
		h.keeper.Configure(keeperSettings(c, h.engine.Sources))
	}
	h.applying.Lock()
	defer h.applying.Unlock()
	if err = h.engine.Apply(fetched); err == nil {
		h.current = next
	}
	return err
}

// platforms fills in what a caller leaves to the hub's own pod.
func (h *Hub) platforms(settings *config.Hub) (all []callers.Config, err error) {
	for _, caller := range settings.Callers {
		c := callers.Config{
			Name: caller.Name, URL: cmp.Or(caller.IssuerURL, caller.URL), CAFile: caller.CAFile,
			Audience: settings.URL, Transport: h.Transport,
		}
		if caller.Kind == grants.Kubernetes {
			c.Token.Setting = "token_file of caller " + c.Name
			c.Token.File = cmp.Or(caller.TokenFile, cluster.PodAccount+"token")
		}
		if c.URL == "" {
			if h.Cluster == nil {
				return nil, fault.Usage(
					"caller "+c.Name+" has no url, and the hub is not in a pod with its ServiceAccount mounted",
					"set url, ca_file and token_file on the caller")
			}
			c.URL = h.Cluster.URL
			c.CAFile = cmp.Or(c.CAFile, cluster.PodAccount+"ca.crt")
		}
		all = append(all, c)
	}
	return all, nil
}
