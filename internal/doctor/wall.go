package doctor

import (
	"context"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/cluster"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// StateReaders lists, as namespace/account, the runners that could read the hub's Secrets.
// Those that a grant names only by a pattern cannot be cleared, so they are listed too.
func StateReaders(ctx context.Context, own *cluster.Cluster, hub *config.Hub) ([]string, error) {
	readers, err := findReaders(ctx, own, hub, nil)
	_, patterns := hub.GrantedPods()
	return append(slices.Sorted(maps.Keys(readers)), text.Unique(patterns)...), err
}

// ExamineWall checks the wall between the roots and around the hub. It fails for each runner that could read
// the Secrets of the hub or of another root, unless that runner is trusted.
// Outside a pod, own is nil.
func ExamineWall(ctx context.Context, own *cluster.Cluster, hub *config.Hub, trusted []string) []client.Check {
	const name = "wall"
	var d source.Diagnosis
	if own == nil {
		d.Skip(name, "the hub is not in a pod, so it cannot ask what runners may read")
		return d.Checks
	}
	pods, patterns := hub.GrantedPods()
	roots := slices.Sorted(maps.Keys(pods))
	readers, err := findReaders(ctx, own, hub, roots)
	for _, account := range slices.Sorted(maps.Keys(readers)) {
		message := account + " can read Secrets in " + readers[account]
		if slices.Contains(trusted, account) {
			d.Warn(name, message+"; `hub adopt` was told to trust it", "")
		} else {
			d.Fail(name, fault.New(fault.AccessDenied, message, narrowRights))
		}
	}
	if err != nil {
		d.Fail(name, err)
	} else if len(readers) == 0 {
		d.Pass(name, "no runner's ServiceAccount has a right that is known to yield the hub's Secrets "+
			"or another root's; asked for "+text.Brief(append(roots, hub.ControllerNamespace))+
			"; what a root's account may do is under its targets")
	}
	if patterns != nil {
		d.Warn(name, "the runners "+text.Brief(text.Unique(patterns))+" were not checked",
			"name each namespace and service_account in the grant")
	}
	return d.Checks
}

// findReaders says for each runner, of the controller's namespace or a granted one, what it can read of the hub's
// namespace and of the other roots'. The controller can read every Secret, so its namespace counts as the hub's.
func findReaders(
	ctx context.Context, own *cluster.Cluster, hub *config.Hub, roots []string,
) (map[string]string, error) {
	pods, _ := hub.GrantedPods()
	pods[hub.ControllerNamespace] = append(pods[hub.ControllerNamespace], config.Runner)
	var mu sync.Mutex
	readers := map[string]string{}
	reviews, ctx := errgroup.WithContext(ctx)
	reviews.SetLimit(16)
	for namespace, accounts := range pods {
		guarded, others := []string{own.Namespace, hub.ControllerNamespace}, without(roots, namespace)
		for _, name := range text.Unique(accounts) {
			reviews.Go(func() error {
				account := namespace + "/" + name
				where, err := reviewer{own, account, hub.State.Secret}.findReadable(ctx, guarded, others)
				mu.Lock()
				defer mu.Unlock()
				if where != "" {
					readers[account] = where
				}
				return err
			})
		}
	}
	return readers, reviews.Wait()
}
