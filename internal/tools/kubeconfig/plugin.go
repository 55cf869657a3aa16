package kubeconfig

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/tools/variables"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

const (
	group     = "client.authentication.k8s.io/"
	versionV1 = group + "v1"
)

// APIVersion checks the version that a client asked for, with or without its group.
func APIVersion(asked string) (string, error) {
	switch asked {
	case "", "v1", versionV1:
		return versionV1, nil
	case "v1beta1", group + "v1beta1":
		return group + "v1beta1", nil
	}
	return "", fault.Usage("cannot answer in this version of ExecCredential", "use "+versionV1+" or "+group+"v1beta1")
}

// An ExecRequest is what a client tells its plugin.
type ExecRequest struct {
	APIVersion string `json:"apiVersion"`
	Spec       struct {
		// Cluster has no server unless the kubeconfig sets provideClusterInfo.
		Cluster struct{ Server string }
	}
}

// ParseExecRequest reads the value of KUBERNETES_EXEC_INFO.
func ParseExecRequest(execInfo string) (request ExecRequest, err error) {
	if execInfo != "" && json.Unmarshal([]byte(execInfo), &request) != nil {
		return request, fault.Usage("KUBERNETES_EXEC_INFO is not JSON", "unset it: kubectl sets it for each call")
	}
	request.APIVersion, err = APIVersion(request.APIVersion)
	return request, err
}

// A Broker is where the targets and their tokens come from.
type Broker interface {
	Token(ctx context.Context, target string, minTTL time.Duration) (client.Token, error)
	Targets(ctx context.Context) ([]client.Target, error)
}

// Ask gets the plugin's reply for a target from a broker.
func (r ExecRequest) Ask(ctx context.Context, broker Broker, name string) ([]byte, error) {
	if name == DeadEnd {
		return nil, fault.New(fault.UnknownTarget,
			"the context "+DeadEnd+" leads nowhere: no cluster has been chosen", HowToChoose)
	}
	token, err := broker.Token(ctx, name, 0)
	if err != nil {
		return nil, err
	}
	var described client.Target
	if socket, running := broker.(client.Client); running {
		described, err = socket.Target(ctx, name) // It may have a thousand others.
	} else {
		var all []client.Target
		all, err = broker.Targets(ctx)
		described = Named(all, name)
	}
	if err != nil {
		return nil, err
	}
	return r.answer(described, token)
}

// answer is the plugin's reply with a target's token and client certificate.
// It refuses a client that is about to send them to another server.
func (r ExecRequest) answer(t client.Target, token client.Token) ([]byte, error) {
	if server := r.Spec.Cluster.Server; server != "" && t.URL != "" && !transport.Within(server, t.URL) {
		if other, err := url.Parse(server); err == nil {
			server = other.Redacted()
		}
		return nil, fault.Usage(
			fmt.Sprintf("the token of target %s is for %s, and is not given to %.200s", t.Name, t.URL, server),
			"remove the host or --server that names the other one, or give it a login or a target of its own; "+
				"if the target has moved, save the kubeconfig again")
	}
	// The files are read on each call, so that the key is never copied and a new certificate is taken up.
	certificate, key, failure := variables.ClientCertificate(t)
	if failure != nil {
		return nil, failure
	}
	type status struct {
		Token       string    `json:"token"`
		Expiration  time.Time `json:"expirationTimestamp"`
		Certificate string    `json:"clientCertificateData,omitempty"`
		Key         string    `json:"clientKeyData,omitempty"`
	}
	body, err := json.Marshal(struct {
		Kind       string `json:"kind"`
		APIVersion string `json:"apiVersion"`
		Status     status `json:"status"`
	}{"ExecCredential", r.APIVersion, status{
		token.Token, askAgainAt(token.ExpiresAt), text.Decode(certificate), text.Decode(key),
	}})
	return append(body, '\n'), err
}

// ExecCredential is the reply of an exec plugin, with a token alone.
func ExecCredential(token client.Token, apiVersion string) []byte {
	reply, _ := ExecRequest{APIVersion: apiVersion}.answer(client.Target{}, token)
	return reply
}

// askAgainAt is early, because client-go uses a token until that very instant,
// and yet always in the future. A token that never expires may be rotated.
func askAgainAt(expiresAt time.Time) time.Time {
	now := time.Now()
	at := now.Add(time.Minute)
	if !expiresAt.IsZero() {
		at = expiresAt.Add(-min(time.Minute, expiresAt.Sub(now)/2))
	}
	if at.Sub(now) > 2*time.Second {
		at = at.Truncate(time.Second)
	}
	return at.UTC()
}
