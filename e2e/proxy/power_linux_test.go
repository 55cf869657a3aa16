package proxy_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/hubtest"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// A hubService passes connections on to a hub, as a Kubernetes Service does to its replicas.
type hubService struct {
	net.Listener
	mu    sync.Mutex
	conns []*net.TCPConn
}

func startHubService(t *testing.T, hub string) *hubService {
	s := &hubService{Listener: testkit.Must(net.Listen("tcp", "127.0.0.1:0"))}
	t.Cleanup(func() { _ = s.Close() })
	go func() {
		for caller, err := s.Accept(); err == nil; caller, err = s.Accept() {
			s.mu.Lock()
			s.conns = append(s.conns, caller.(*net.TCPConn))
			s.mu.Unlock()
			if replica, err := net.Dial("tcp", hub); err == nil {
				go func() { _, _ = io.Copy(replica, caller); _ = replica.Close() }()
				go func() { _, _ = io.Copy(caller, replica) }()
			}
		}
	}()
	return s
}

// losePower has the kernel drop every packet for the open connections, so that it
// neither acknowledges nor resets them. New connections reach "another replica".
func (s *hubService) losePower(t *testing.T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	dropAll := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
	for _, conn := range s.conns {
		t.Cleanup(func() { _ = conn.Close() })
		testkit.Check(t, conn.SetKeepAlive(false))
		testkit.Check(t, testkit.Must(conn.SyscallConn()).Control(func(fd uintptr) {
			testkit.Check(t, unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &dropAll))
		}))
	}
}

// harness.API gives up after the 30 s that the manual promises.
func TestAReplicaLosesPowerUnderPooledConnections(t *testing.T) {
	t.Parallel()
	const pooled = 8
	site := hubtest.NewSite(t, harness.FreeAddr(t))
	var arrived, callers sync.WaitGroup
	arrived.Add(pooled)
	site.Service.HandleFunc("/together", func(http.ResponseWriter, *http.Request) { arrived.Done(); arrived.Wait() })
	site.Service.Handle("/", testkit.Reply(http.StatusOK, "reached"))
	harness.StartHub(t, site)
	service := startHubService(t, strings.TrimPrefix(site.URL, "https://"))
	broker := harness.StartBroker(t, fmt.Sprintf(
		"issuer_kind: hub\nissuer_url: %s\nissuer_address: %s\nissuer_ca_file: %s\nsubject_token_file: %s\ntargets: {forgejo: {}}\n",
		site.URL, service.Addr(), site.CAFile, site.Write("job.token", site.JobToken())))
	api := harness.API{
		URL:    testkit.Must(broker.Client().Target(t.Context(), "forgejo")).URL,
		Header: http.Header{"Authorization": {"token " + broker.Token(t, "forgejo")}},
	}
	call := func(method, path, body, want string) {
		callers.Go(func() {
			if reply, err := api.Do(method, path, body); err != nil || !strings.Contains(reply.Body, want) {
				t.Errorf("%s %s: got %+v, %v", method, path, reply, err)
			}
		})
	}
	for range pooled {
		call(http.MethodGet, "/together", "", "")
	}
	callers.Wait()

	service.losePower(t)
	call(http.MethodGet, "/", "", "reached")
	call(http.MethodPost, "/", "{}", "cannot reach "+site.URL)
	callers.Wait()
	call(http.MethodPost, "/", "{}", "reached")
	callers.Wait()
}
