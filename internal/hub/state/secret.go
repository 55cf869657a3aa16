package state

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/tokenbroker/tokenbroker/internal/cluster"
)

// A SecretStore is a Store in a Secret of the hub's own namespace. The hub creates it, so that no
// upgrade or removal of a chart touches it.
type SecretStore struct {
	Cluster *cluster.Cluster
	Name    string
}

// A secretObject has only the fields that the hub uses, so that a patch leaves the others alone.
type secretObject struct {
	Metadata struct {
		ResourceVersion string `json:"resourceVersion"`
	} `json:"metadata"`
	Data map[string][]byte `json:"data"`
}

// Load implements Store.
func (s SecretStore) Load(ctx context.Context) ([]byte, string, error) {
	var secret secretObject
	err := s.Cluster.Call(ctx, http.MethodGet, s.path(), nil, &secret)
	if errors.Is(err, cluster.ErrNotFound) {
		// Unlike a POST, an apply needs the right to create only this name,
		// and harms nothing if another replica was first.
		err = s.Cluster.Call(ctx, http.MethodPatch, s.path()+"?fieldManager=tokenbroker",
			json.RawMessage(`{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "`+s.Name+`"}}`), &secret)
	}
	return secret.Data[stateFile], secret.Metadata.ResourceVersion, err
}

// Save implements Store. The API server refuses a patch that names any version but the current one.
func (s SecretStore) Save(ctx context.Context, document, authorities []byte, version string) error {
	secret := secretObject{Data: map[string][]byte{stateFile: document, caFile: authorities}}
	secret.Metadata.ResourceVersion = version
	return s.Cluster.Call(ctx, http.MethodPatch, s.path(), secret, &secretObject{})
}

func (s SecretStore) path() string {
	return "/api/v1/namespaces/" + s.Cluster.Namespace + "/secrets/" + s.Name
}
