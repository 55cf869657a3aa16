package kubeconfig

import (
	"cmp"
	"encoding/json"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/tokenbroker/tokenbroker/broker/client"
)

func TestExpiryIsEarlyYetInTheFuture(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for left, want := range map[time.Duration]time.Duration{15 * time.Minute: 14 * time.Minute, 30 * time.Second: 15 * time.Second, time.Second: time.Second / 2} {
			var credential struct {
				Status struct{ ExpirationTimestamp time.Time }
			}
			err := json.Unmarshal(ExecCredential(client.Token{ExpiresAt: time.Now().Add(left)}, versionV1, nil, nil), &credential)
			if got := time.Until(credential.Status.ExpirationTimestamp); err != nil || got != want {
				t.Errorf("with %s left: got %s, %v", left, got, err)
			}
		}
	})
}

// Whatever a path or an address holds, it stays one value.
func FuzzKubeconfig(f *testing.F) {
	for _, seed := range []string{"/a b", "\"\nusers: []", "a\u0085b\u2028", `\x", {`, "#"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		value = strings.ToValidUTF8(value, "")
		var parsed struct {
			Clusters []struct{ Cluster struct{ Server string } }
			Users    []struct {
				User struct{ Exec struct{ Command string } }
			}
		}
		value += "x" // A target without a URL gets no context.
		kubeconfig, err := Build([]client.Target{{Name: value, Service: client.Service{Provider: "kubernetes", URL: value}}}, SocketPlugin(value, value), nil)
		err = cmp.Or(err, yaml.Unmarshal(kubeconfig, &parsed))
		if err != nil || len(parsed.Users) != 1 || parsed.Users[0].User.Exec.Command != value || parsed.Clusters[0].Cluster.Server != value {
			t.Fatalf("%v in:\n%s", err, kubeconfig)
		}
	})
}
