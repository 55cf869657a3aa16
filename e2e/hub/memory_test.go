package hub_test

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/hubtest"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func chartsFigure(t *testing.T, pattern string) string {
	t.Helper()
	values := harness.ReadFile(t, harness.RepoPath("deploy/hub/chart/values.yaml"))
	match := regexp.MustCompile(pattern).FindStringSubmatch(values)
	if match == nil {
		t.Fatalf("the chart's values have nothing like %s", pattern)
	}
	return match[1]
}

// growToTheLimits adds targets and grants until the settings may hold no more of either. It returns the targets.
func growToTheLimits(t *testing.T, site *hubtest.Site) (names []string) {
	var targets strings.Builder
	for i := range config.MaxTargets - 3 {
		names = append(names, fmt.Sprint("cluster-", i))
		fmt.Fprintf(&targets, "  %s: {provider: kubernetes, url: https://%[1]s.example.com:6443}\n", names[i])
	}
	site.Write("api-token", site.Kanidm.Grant(testkit.Account, append(names, "argocd")...))
	site.Edit("targets:\n", "targets:\n"+targets.String())
	site.Edit("[argocd, ", "["+strings.Join(names, ", ")+", argocd, ")
	// A second account doubles the tokens, to within a few of config.MaxPairs.
	site.Edit("  grants:\n", "  accounts: {reader: {token_file: api-token}}\n  grants:\n"+
		`    - {caller: ci, match: {repository_id: "42", event_name: pull_request}, account: reader, targets: [`+
		strings.Join(names, ", ")+"]}\n")
	if pairs := len(testkit.Must(site.Load()).Hub.Policy.Pairs()); pairs < config.MaxPairs-5 {
		t.Fatalf("only %d pairs of a target and an account", pairs)
	}
	base := testkit.Read(site.File)
	fits := func(count int) bool {
		var grants strings.Builder
		for i := range count {
			fmt.Fprintf(&grants, "    - {name: root-%d, caller: cluster, match: {namespace: tofu-%[1]d, "+
				"service_account: tf-runner, pod: root-%[1]d-tf-runner}, targets: [%s]}\n", i, names[i%len(names)])
		}
		site.Write("hub.yaml", base+grants.String())
		_, err := site.Load()
		return err == nil
	}
	count := 0
	for step := 4096; step >= 64; step /= 2 {
		if fits(count + step) {
			count += step
		}
	}
	if count < 4000 || !fits(count) {
		t.Fatalf("only %d grants fit", count)
	}
	t.Logf("%d targets and %d grants, in %d KiB", config.MaxTargets, count, len(testkit.Read(site.File))>>10)
	return names
}

func TestTheLargestSettingsFitTheChartsMemory(t *testing.T) {
	t.Parallel()
	group := harness.NewMemoryGroup(t, testkit.Must(strconv.Atoi(chartsFigure(t, `limits:\s+memory: (\d+)Mi`))))
	site, metricsAddr := hubtest.NewSite(t, harness.FreeAddr(t)), harness.FreeAddr(t)
	site.Edit("metrics_addr: 127.0.0.1:0", "metrics_addr: "+metricsAddr)
	names := growToTheLimits(t, site)
	hub := harness.Command{
		Path: harness.Tokenbroker(t), Args: []string{"hub", "--config", site.File},
		Env: []string{"GOMEMLIMIT=" + chartsFigure(t, `goMemoryLimit: (\w+)`)},
	}.Under(group.Enter()).Start(t)
	t.Cleanup(func() {
		status := testkit.Read(fmt.Sprintf("/proc/%d/status", hub.PID()))
		t.Logf("the group's peak: %d MiB; the hub's %s", group.Peak(), regexp.MustCompile(`VmHWM.*`).FindString(status))
		group.WantNoKill(t)
	})
	hub.AwaitLog(t, `"msg":"ready"`)

	client := site.Client()
	jobs := []string{site.JobToken(), site.Jobs.Token(devissuer.PushJob().With("event_name", "pull_request"), site.URL)}
	client.Transport.(*http.Transport).MaxIdleConnsPerHost = 8
	wantOK := func(method, url, form string) {
		request := testkit.Must(http.NewRequest(method, url, strings.NewReader(form)))
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		response, err := client.Do(request)
		if err != nil {
			t.Error(err)
			return
		}
		defer response.Body.Close()
		if body, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
			t.Errorf("got %s: %s", response.Status, body)
		}
	}
	useEveryTarget := func() {
		var callers sync.WaitGroup
		for first := range 8 {
			callers.Go(func() {
				for i := first; i < 2*len(names) && !t.Failed(); i += 8 {
					wantOK(http.MethodPost, site.URL+"/token", hubtest.Form(jobs[i%2], names[i/2]).Encode())
				}
			})
		}
		wantOK(http.MethodGet, "http://"+metricsAddr+"/metrics", "")
		callers.Wait()
	}
	useEveryTarget()
	for _, edit := range []struct{ old, replacement, outcome string }{
		{"cluster-7.example.com", "moved.example.com", "applied the new settings"},
		{"{namespace: tofu-7,", "{namespase: tofu-7,", "a bad grant admits nobody"},
		{"log_format: json\n", strings.Repeat("a:\n", 1000), "cannot reload"},
	} {
		site.Edit(edit.old, edit.replacement)
		testkit.Check(t, syscall.Kill(hub.PID(), syscall.SIGHUP))
		useEveryTarget()
		hub.AwaitLog(t, edit.outcome)
	}
	if edited, other := site.Kanidm.Exchanges("cluster-7"), site.Kanidm.Exchanges("cluster-8"); other != 2 {
		t.Errorf("%d exchanges for the edited target, and %d for another", edited, other)
	}
}
