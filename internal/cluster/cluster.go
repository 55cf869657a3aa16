// Package cluster calls the API server of the pod that this program runs in.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// PodAccount is where Kubernetes mounts the token, the CA and the namespace of a pod's ServiceAccount.
const PodAccount = "/var/run/secrets/kubernetes.io/serviceaccount/"

// The answers that callers act on.
var (
	ErrConflict = errors.New("someone else wrote to it after it was read")
	ErrNotFound = fault.New(fault.IssuerUnavailable, "there is no such object", "upgrade the hub's chart")
)

// A Cluster is an API server, as a pod's ServiceAccount reaches it.
type Cluster struct {
	URL, Namespace string
	// TokenFile is read for each call, since the kubelet replaces it.
	TokenFile string
	Transport http.RoundTripper
}

// Own finds the API server as every pod does. It returns nil outside a pod, and in one without its ServiceAccount.
func Own() *Cluster {
	namespace, err := os.ReadFile(PodAccount + "namespace")
	host := os.Getenv("KUBERNETES_SERVICE_HOST")
	if err != nil || host == "" {
		return nil
	}
	return &Cluster{
		URL:       "https://" + net.JoinHostPort(host, os.Getenv("KUBERNETES_SERVICE_PORT")),
		Namespace: strings.TrimSpace(string(namespace)),
		TokenFile: PodAccount + "token",
		Transport: transport.NewPool(transport.Route{CAFile: PodAccount + "ca.crt"}, nil),
	}
}

// Call sends body, unless it is nil, and decodes the answer into reply. A conflict is ErrConflict.
// The body of a PATCH is a merge patch, unless the path names the fieldManager that an apply needs.
func (c *Cluster) Call(ctx context.Context, method, path string, body, reply any) error {
	contentType := "application/json"
	if strings.Contains(path, "?fieldManager=") {
		contentType = "application/apply-patch+yaml"
	} else if method == http.MethodPatch {
		contentType = "application/merge-patch+json"
	}
	token, err := os.ReadFile(c.TokenFile)
	if err != nil {
		return err
	}
	answer, err := transport.Send(ctx, c.Transport, transport.Request{
		Server: "the API server", Method: method, URL: c.URL + path, Bearer: strings.TrimSpace(string(token)),
		Header: http.Header{"Content-Type": {contentType}}, JSON: body,
	})
	switch {
	case err != nil:
		return err
	case answer.Status == http.StatusConflict:
		return ErrConflict
	case answer.Status == http.StatusNotFound:
		return fmt.Errorf("%s: %w", path, ErrNotFound)
	case answer.Status == http.StatusForbidden:
		return answer.Fail(fault.IssuerUnavailable, "the API server does not let the hub "+method+" "+path,
			"give the hub's ServiceAccount that right, as its chart does")
	case !answer.Decode(reply):
		return answer.Unexpected()
	}
	return nil
}
