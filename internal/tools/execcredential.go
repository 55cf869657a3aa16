package tools

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/providers"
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

// Answer is the plugin's reply with a target's token and client certificate.
// It refuses a client that is about to send them to another server. own is nil
// for a command without settings.
func (r ExecRequest) Answer(ctx context.Context, broker Broker, own *config.Config, name string) ([]byte, error) {
	// Every kubectl call waits for this, so the two questions are asked side by side.
	var target client.Target
	described := make(chan error, 1)
	go func() {
		var err error
		target, err = describeTarget(ctx, broker, own, name)
		described <- err
	}()
	token, err := broker.Token(ctx, name, 0)
	if err = cmp.Or(err, <-described); err != nil {
		return nil, err
	}
	status := execStatus{Token: token.Token, Expiration: askAgainAt(token.ExpiresAt)}
	if err := cmp.Or(checkServer(target, r.Spec.Cluster.Server), status.addClientCertificate(target)); err != nil {
		return nil, err
	}
	return status.reply(r.APIVersion), nil
}

// describeTarget asks the broker only what the settings cannot say.
func describeTarget(ctx context.Context, broker Broker, own *config.Config, name string) (client.Target, error) {
	if own != nil {
		if chosen, err := own.Select([]string{name}); err == nil && !chosen[0].HasProxy() {
			return chosen[0].Describe(false), nil
		}
	}
	if socket, running := broker.(client.Client); running {
		return socket.Target(ctx, name)
	}
	all, err := broker.Targets(ctx)
	if err != nil {
		return client.Target{}, err
	}
	chosen, err := config.Choose(all, []string{name}, func(t client.Target) string { return t.Name })
	if err != nil {
		return client.Target{}, err
	}
	return chosen[0], nil
}

func checkServer(target client.Target, server string) error {
	own, err := url.Parse(target.URL)
	if err != nil || target.URL == "" || server == "" || (providers.Access{URL: own}).Reaches(server) {
		return err
	}
	if other, err := url.Parse(server); err == nil {
		server = other.Redacted()
	}
	return fault.Usage(fmt.Sprintf("the token of target %s is for %s, and is not given to %.200s", target.Name, target.URL, server),
		"remove the host or --server that names the other one, or give it a login or a target of its own; if the target has moved, save the kubeconfig again")
}

type execStatus struct {
	Token       string    `json:"token"`
	Expiration  time.Time `json:"expirationTimestamp"`
	Certificate string    `json:"clientCertificateData,omitempty"`
	Key         string    `json:"clientKeyData,omitempty"`
}

// addClientCertificate reads the files on each call, so that the key is never
// copied and a new certificate is taken up with the next token.
func (s *execStatus) addClientCertificate(target client.Target) error {
	if target.ClientCertFile == "" {
		return nil
	}
	certificate, certificateErr := os.ReadFile(target.ClientCertFile)
	key, keyErr := os.ReadFile(target.ClientKeyFile)
	if err := cmp.Or(certificateErr, keyErr); err != nil {
		return stopError{unreadableCertificate(target, err)}
	}
	s.Certificate, s.Key = text.Decode(certificate), text.Decode(key)
	return nil
}

func (s execStatus) reply(apiVersion string) []byte {
	body, _ := json.Marshal(struct {
		Kind       string     `json:"kind"`
		APIVersion string     `json:"apiVersion"`
		Status     execStatus `json:"status"`
	}{"ExecCredential", apiVersion, s})
	return append(body, '\n')
}

// ExecCredential is the reply of an exec plugin, with a token alone.
func ExecCredential(token client.Token, apiVersion string) []byte {
	return execStatus{Token: token.Token, Expiration: askAgainAt(token.ExpiresAt)}.reply(apiVersion)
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
