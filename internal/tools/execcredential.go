package tools

import (
	"encoding/json"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/fault"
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

// RequestedVersion reads the version from the value of KUBERNETES_EXEC_INFO.
func RequestedVersion(execInfo string) (string, error) {
	var info struct {
		APIVersion string `json:"apiVersion"`
	}
	if execInfo != "" && json.Unmarshal([]byte(execInfo), &info) != nil {
		return "", fault.Usage("KUBERNETES_EXEC_INFO is not JSON", "unset it: kubectl sets it for each call")
	}
	return APIVersion(info.APIVersion)
}

// ExecCredential is the reply of an exec plugin.
func ExecCredential(token client.Token, apiVersion string) []byte {
	type status struct {
		Token      string    `json:"token"`
		Expiration time.Time `json:"expirationTimestamp"`
	}
	body, _ := json.Marshal(struct {
		Kind       string `json:"kind"`
		APIVersion string `json:"apiVersion"`
		Status     status `json:"status"`
	}{"ExecCredential", apiVersion, status{token.Token, askAgainAt(token.ExpiresAt)}})
	return append(body, '\n')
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
