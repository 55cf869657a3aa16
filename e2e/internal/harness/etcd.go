package harness

import "testing"

// startEtcd returns the client URL of an empty etcd.
func startEtcd(t testing.TB) string {
	t.Helper()
	clientURL, peerURL := "http://"+FreeAddr(t), "http://"+FreeAddr(t)
	etcd := Command{Path: Tool(t, "etcd"), Args: []string{
		"--data-dir=data", "--unsafe-no-fsync", "--heartbeat-interval=20", "--election-timeout=200",
		"--listen-client-urls=" + clientURL, "--advertise-client-urls=" + clientURL,
		"--listen-peer-urls=" + peerURL, "--initial-advertise-peer-urls=" + peerURL,
		"--initial-cluster=default=" + peerURL,
	}}.Start(t)
	etcd.Await(t, "etcd to be healthy", API{URL: clientURL}.Answers("/health"))
	return clientURL
}
