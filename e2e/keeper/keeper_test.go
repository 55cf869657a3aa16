// Package keeper_test tries the hub's state and its keeper on a real API server, and on a real Kanidm if there is one.
package keeper_test

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hub"
	"github.com/tokenbroker/tokenbroker/internal/hub/keeper"
	"github.com/tokenbroker/tokenbroker/internal/hub/state"
	"github.com/tokenbroker/tokenbroker/internal/hubtest"
	"github.com/tokenbroker/tokenbroker/internal/hubtest/keepertest"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

func TestMain(m *testing.M) { harness.Main(m) }

// rights are those that the chart gives the hub, but for several states.
const rights = `
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {namespace: default, name: hub}
rules: [{apiGroups: [""], resources: [secrets], resourceNames: [state, adopted, devissuer, kanidm], verbs: [get, create, patch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {namespace: default, name: hub}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hub}
subjects: [{kind: ServiceAccount, namespace: default, name: hub}]
`

// reviews let the hub ask about rights, and the controller's runner read the hub's state.
const reviews = `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: hub}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
subjects: [{kind: ServiceAccount, namespace: default, name: hub}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {namespace: default, name: runner}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hub}
subjects: [{kind: ServiceAccount, namespace: flux-system, name: tf-runner}]
`

// addKeeper sets up the keeper and the accounts that it manages, and returns its first token.
func addKeeper(t *testing.T, directory harness.Directory, managed ...string) string {
	kanidm, isReal := directory.(*harness.Kanidm)
	if !isReal {
		return directory.(*harness.Issuer).AddKeeper(keepertest.Keeper, managed...)
	}
	const group = keepertest.Keeper + "_managers"
	kanidm.AddAccount(devissuer.Account{Name: keepertest.Keeper, Groups: []string{group}})
	kanidm.API().Call(t, http.MethodPost, "/v1/group/"+group+"/_attr/member", `["idm_admin"]`)
	for _, name := range append(managed, keepertest.Keeper) {
		kanidm.API().Call(t, http.MethodPut, "/v1/service_account/"+name+"/_attr/entry_managed_by", `["`+group+`"]`)
	}
	return kanidm.NewAPIToken(keepertest.Keeper, devissuer.APITokenOptions{Label: "adopt", ReadWrite: true})
}

// listed returns the IDs of an account's API tokens.
func listed(t *testing.T, directory harness.Directory, account string) (ids []string) {
	var tokens []devissuer.APIToken
	if kanidm, isReal := directory.(*harness.Kanidm); isReal {
		list := kanidm.API().Call(t, http.MethodGet, "/v1/service_account/"+account+"/_api_token", "")
		tokens = harness.Decode[[]devissuer.APIToken](t, list)
	} else {
		tokens = directory.(*harness.Issuer).Listed(account)
	}
	for _, token := range tokens {
		ids = append(ids, token.ID)
	}
	return ids
}

func TestOnARealAPIServer(t *testing.T) {
	t.Parallel()
	server := harness.StartCluster(t, harness.ClusterOptions{})
	cluster := server.AsPod(t, "default", "hub")
	server.Apply(t, rights)
	server.Admin(t, "auth", "can-i", "get", "secret/state", "--as=system:serviceaccount:default:hub").AwaitSuccess(t)

	t.Run("the Secret", func(t *testing.T) {
		store := state.SecretStore{Cluster: cluster, Name: "state"}
		document, version, err := store.Load(t.Context())
		if err != nil || document != nil {
			t.Fatalf("a new state is %q, %v", document, err)
		}
		testkit.Check(t, store.Save(t.Context(), []byte("first"), []byte("CA"), version))
		if err := store.Save(t.Context(), []byte("second"), nil, version); !errors.Is(err, state.ErrConflict) {
			t.Fatalf("a stale write gave %v", err)
		}
		// A replica that found no Secret a moment ago creates it now, which must not empty it.
		late, isFirst := *cluster, true
		late.Transport = roundTripper(func(r *http.Request) (*http.Response, error) {
			if isFirst {
				isFirst = false
				return &http.Response{StatusCode: http.StatusNotFound, Body: http.NoBody}, nil
			}
			return cluster.Transport.RoundTrip(r)
		})
		document, _, err = state.SecretStore{Cluster: &late, Name: "state"}.Load(t.Context())
		if string(document) != "first" {
			t.Fatalf("the state is now %q, %v", document, err)
		}
		harness.WantIn(t, server.Admin(t, "get", "secret", "state", "--output=yaml").Output(t), "ca.crt: Q0E=")
		_, _, err = state.SecretStore{Cluster: cluster, Name: "other"}.Load(t.Context())
		harness.WantIn(t, fmt.Sprint(err), "does not let the hub GET", "secrets/other")
	})

	t.Run("a runner that could read it", func(t *testing.T) {
		site := hubtest.NewSite(t, "127.0.0.1:0")
		site.Edit("hub:\n", "hub:\n  state: {secret: adopted}\n  keeper: {account: tokenbroker}\n")
		given := exchange.NewSecret(site.Kanidm.AddKeeper(keepertest.Keeper))
		adopt := func(trusted ...string) error {
			return hub.Adopt(t.Context(), cluster, testkit.Must(site.Load()), given, trusted)
		}
		// A hub that cannot ask must not go on.
		harness.WantIn(t, fmt.Sprint(adopt()), "subjectaccessreviews")
		server.Apply(t, reviews)
		server.Admin(t, "auth", "can-i", "get", "secret/adopted", "--as=system:serviceaccount:flux-system:tf-runner").
			AwaitSuccess(t)
		harness.WantIn(t, fault.Line(fault.From(adopt("some/other"))), "--trust flux-system/tf-runner")
		if made := site.Kanidm.Made(keepertest.Keeper); len(made) != 1 || made[0].Destroyed {
			t.Fatalf("after a refusal the keeper has %v", made)
		}
		testkit.Check(t, adopt("flux-system/tf-runner"))
		saved := state.New(state.SecretStore{Cluster: cluster, Name: "adopted"})
		testkit.Check(t, saved.Refresh(t.Context()))
		if got := saved.Current().Keeper; got.TokenID != site.Kanidm.Listed(keepertest.Keeper)[0].ID || len(got.Trusted) != 1 {
			t.Errorf("the state has %+v", got)
		}
	})

	harness.OnEachIssuer(t, func(t *testing.T, site harness.Site, directory harness.Directory) {
		directory.AddAccount(devissuer.Account{Name: keepertest.Account})
		given := addKeeper(t, directory, keepertest.Account)
		directory.NewAPIToken(keepertest.Keeper, devissuer.APITokenOptions{Label: "a person's"})
		world := keepertest.World{
			Origin: site.URL, Transport: transport.NewPool(transport.Route{CAFile: site.CAFile}, nil),
			Store:  state.SecretStore{Cluster: cluster, Name: t.Name()[strings.Index(t.Name(), "/")+1:]},
			Listed: func(account string) []string { return listed(t, directory, account) },
		}
		t.Logf("%d races", world.Race(t, given, 1))
		if left := world.Listed(keepertest.Keeper); len(left) != 2 {
			t.Errorf("the keeper has %v, want the saved token and the person's", left)
		}
	})
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// TestRefusals also shows that the stand-in refuses as Kanidm does.
func TestRefusals(t *testing.T) {
	t.Parallel()
	harness.OnEachIssuer(t, func(t *testing.T, site harness.Site, directory harness.Directory) {
		directory.AddAccount(devissuer.Account{Name: "unmanaged"})
		directory.AddAccount(devissuer.Account{Name: "boss"})
		given := addKeeper(t, directory, "boss")
		if kanidm, isReal := directory.(*harness.Kanidm); isReal {
			kanidm.API().Call(t, http.MethodPost, "/v1/group/idm_group_admins/_attr/member", `["boss"]`)
		} else {
			directory.AddAccount(devissuer.Account{
				Name: "boss", ManagedBy: keepertest.Keeper, Groups: []string{"idm_group_admins"},
			})
		}
		newKeeper := func(saved *state.State) *keeper.Keeper {
			k := keeper.New(saved, slog.New(slog.DiscardHandler), nil)
			k.Configure(keeper.Settings{
				Keeper: config.Keeper{Account: keepertest.Keeper}, IssuerURL: site.URL,
				Transport: transport.NewPool(transport.Route{CAFile: site.CAFile}, nil),
			})
			return k
		}
		saved := state.New(state.Folder(t.TempDir()))
		compact := directory.NewAPIToken(keepertest.Keeper, devissuer.APITokenOptions{Label: "compact", Compact: true})
		for token, want := range map[string]string{compact: "does not manage", given + "x": "HTTP 401"} {
			harness.WantIn(t, fmt.Sprint(newKeeper(saved).Adopt(t.Context(), exchange.NewSecret(token), nil)), want)
		}
		testkit.Check(t, newKeeper(saved).Adopt(t.Context(), exchange.NewSecret(given), nil))
		// The given token is young enough to work on, but it is not adopted twice.
		harness.WantIn(t, fmt.Sprint(newKeeper(saved).Adopt(t.Context(), exchange.NewSecret(given), nil)), "is destroyed")
		for account, want := range map[string]string{
			"missing":   "kanidm service-account create missing",
			"unmanaged": "kanidm service-account update unmanaged --entry-managed-by tokenbroker_managers",
			"boss":      "can administer Kanidm",
		} {
			_, err := newKeeper(saved).Token(t.Context(), account)
			if !fault.Is(err, fault.AccessDenied) {
				t.Fatalf("%s: got %v", account, err)
			}
			harness.WantIn(t, fault.Line(fault.From(err)), want)
		}
		if left := listed(t, directory, "boss"); len(left) > 0 {
			t.Errorf("the administrator has %v", left)
		}
	})
}
