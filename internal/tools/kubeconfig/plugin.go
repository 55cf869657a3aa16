package kubeconfig

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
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

// A Broker is where the targets and their tokens come from.
type Broker interface {
	Token(ctx context.Context, target string, minTTL time.Duration) (client.Token, error)
	Targets(ctx context.Context) ([]client.Target, error)
}

// Answer is the plugin's reply, with a target's token and client certificate, to the value of KUBERNETES_EXEC_INFO.
// It refuses a client that is about to send them to another server.
func Answer(ctx context.Context, broker Broker, name, execInfo string) ([]byte, error) {
	var request struct {
		APIVersion string
		// The cluster has no server unless the kubeconfig sets provideClusterInfo.
		Spec struct{ Cluster struct{ Server string } }
	}
	if execInfo != "" && json.Unmarshal([]byte(execInfo), &request) != nil {
		return nil, fault.Usage("KUBERNETES_EXEC_INFO is not JSON", "unset it: kubectl sets it for each call")
	}
	if name == DeadEnd {
		return nil, fault.New(fault.UnknownTarget,
			"the context "+DeadEnd+" leads nowhere: no cluster has been chosen", HowToChoose)
	}
	version, err := APIVersion(request.APIVersion)
	if err != nil {
		return nil, err
	}
	token, err := broker.Token(ctx, name, 0)
	if err != nil {
		return nil, err
	}
	all, err := broker.Targets(ctx)
	if err != nil {
		return nil, err
	}
	t, server := Named(all, name), request.Spec.Cluster.Server
	if server != "" && t.URL != "" && !transport.Within(server, t.URL) {
		withoutLogin := server[strings.LastIndex(server, "@")+1:]
		return nil, fault.Usage(
			fmt.Sprintf("the token of target %s is for %s, and is not given to %.200s", name, t.URL, withoutLogin),
			"remove the host or --server that names the other one, or give it a login or a target of its own; "+
				"if the target has moved, save the kubeconfig again")
	}
	// The files are read on each call, so that the key is never copied and a new certificate is taken up.
	certificate, key, failure := variables.ClientCertificate(t)
	if failure != nil {
		return nil, failure
	}
	return ExecCredential(token, version, certificate, key), nil
}

// ExecCredential is the reply of an exec plugin. The client certificate and its key may be nil.
func ExecCredential(token client.Token, apiVersion string, certificate, key []byte) []byte {
	type status struct {
		Token       string    `json:"token"`
		Expiration  time.Time `json:"expirationTimestamp"`
		Certificate string    `json:"clientCertificateData,omitempty"`
		Key         string    `json:"clientKeyData,omitempty"`
	}
	reply, _ := json.Marshal(struct {
		Kind       string `json:"kind"`
		APIVersion string `json:"apiVersion"`
		Status     status `json:"status"`
	}{"ExecCredential", apiVersion, status{
		token.Token, askAgainAt(token.ExpiresAt), text.Decode(certificate), text.Decode(key),
	}})
	return append(reply, '\n')
}

// askAgainAt is early, because client-go uses a token until that very instant,
// and yet always in the future. A token that never expires may be rotated.
func askAgainAt(expiresAt time.Time) time.Time {
	if expiresAt.IsZero() {
		return time.Now().Add(time.Minute).UTC()
	}
	return expiresAt.Add(-min(time.Minute, time.Until(expiresAt)/2)).UTC()
}
