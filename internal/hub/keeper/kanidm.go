package keeper

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hub/state"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// A record is an API token as Kanidm lists it. Times are in Unix seconds.
type record struct {
	ID       string `json:"token_id"`
	Label    string `json:"label"`
	IssuedAt int64  `json:"issued_at"`
}

// now is the time by Kanidm's clock, which decides when a token ends. Ours may be far off.
func (k *Keeper) now() time.Time { return time.Now().Round(0).Add(time.Duration(k.skew.Load())) }

func (k *Keeper) age(r record) time.Duration { return k.now().Sub(time.Unix(r.IssuedAt, 0)) }

func isListed(records []record, id string) bool {
	return slices.ContainsFunc(records, func(r record) bool { return r.ID == id })
}

// send makes one call to the API of the Kanidm that made the bearer. A refused bearer is CredentialRejected,
// and an entry that is missing or out of the bearer's reach is AccessDenied. The caller adds what that means.
func (k *Keeper) send(ctx context.Context, bearer state.Minted, method, path string, body, reply any) error {
	answer, err := transport.Send(ctx, k.settings.Load().Transport, transport.Request{
		Server: "Kanidm", CASetting: "issuer_ca_file",
		Method: method, URL: bearer.Origin + path, Bearer: bearer.Token.Reveal(), JSON: body,
	})
	if err != nil {
		return err
	}
	if answer.Decode(reply) {
		k.skew.Store(int64(answer.ClockSkew()))
		return nil
	}
	failure := answer.Unexpected()
	switch {
	case answer.Status == http.StatusUnauthorized:
		failure.Code = fault.CredentialRejected
	// Kanidm's own refusal is a JSON string. A gateway's 404 must not pass for a token that is gone.
	case (answer.Status == http.StatusForbidden || answer.Status == http.StatusNotFound) &&
		bytes.HasPrefix(answer.Body, []byte(`"`)):
		failure.Code = fault.AccessDenied
	}
	return failure
}

// manage calls Kanidm as the keeper, about the API tokens of an account.
func (k *Keeper) manage(ctx context.Context, method, account, id string, body, reply any) error {
	call := func() error {
		bearer := cmp.Or(k.given, k.saved().Minted)
		if bearer.Origin != k.settings.Load().IssuerURL {
			return fault.New(fault.CredentialRejected, "it has none for this issuer_url", "")
		}
		return k.send(ctx, bearer, method, path.Join("/v1/service_account", account, "_api_token", id), body, reply)
	}
	err := call()
	if !fault.Is(err, fault.CredentialRejected) {
		return err
	}
	// Another replica, or `hub adopt`, may have replaced the token since the state was last read.
	if err := k.state.Refresh(ctx); err != nil {
		return err
	}
	if err = call(); fault.Is(err, fault.CredentialRejected) {
		return k.lockedOut(err.Error())
	}
	return err
}

// list gives nothing for an account that the keeper does not manage.
func (k *Keeper) list(ctx context.Context, account string) (records []record, err error) {
	err = k.manage(ctx, http.MethodGet, account, "", nil, &records)
	return records, k.explainDenial(err, "Kanidm has no account "+account,
		"create "+account+" "+account+" ")
}

// mint makes an API token. The account's records show whether earlier replies were lost.
func (k *Keeper) mint(
	ctx context.Context, account, label string, life time.Duration, records []record,
) (none state.Minted, err error) {
	// Every token slows Kanidm a little, so a fault that loses each reply must not add them without end.
	// From the fifth within an hour, each one doubles the wait for the next. A person's `hub adopt` never waits.
	recent := slices.DeleteFunc(records, func(r record) bool { return r.Label != label || k.age(r) > time.Hour })
	isTooYoung := func(r record) bool { return k.age(r) < time.Second<<min(len(recent), 14)/4 }
	if len(recent) >= 5 && k.given.Origin == "" && slices.ContainsFunc(recent, isTooYoung) {
		return none, fault.New(fault.IssuerUnavailable, "too many new API tokens for "+account+" have gone astray",
			"find what loses Kanidm's replies or stops the hub; the hub keeps trying, ever more slowly")
	}
	settings := k.settings.Load()
	var token string
	err = k.manage(ctx, http.MethodPost, account, "", struct {
		Label     string `json:"label"`
		Expiry    int64  `json:"expiry"`
		ReadWrite bool   `json:"read_write"`
	}{label, k.now().Add(life).Unix(), account == settings.Account}, &token)
	if err != nil {
		return none, k.explainDenial(err, "the keeper does not manage the account "+account,
			"update "+account+" --entry-managed-by ")
	}
	info, ok := jwt.ParseAPIToken(token)
	if !ok {
		return none, fault.New(fault.TokenInvalid, "Kanidm's reply is not an API token", "check issuer_url")
	}
	k.results.WithLabelValues(account, "minted").Inc()
	k.log.Info("minted an API token", "account", account, "token_id", info.ID)
	return state.Minted{
		Origin: settings.IssuerURL, Token: state.NewSecret(token), TokenID: info.ID, Created: k.now(),
	}, nil
}

// explainDenial gives the `kanidm service-account` command that mends a denial. It ends with the keeper's group.
func (k *Keeper) explainDenial(err error, cause, command string) error {
	if !fault.Is(err, fault.AccessDenied) {
		return err
	}
	return fault.New(fault.AccessDenied, cause,
		"run `kanidm service-account "+command+k.settings.Load().Account+"_managers`, or name the keeper's own group")
}

// destroy destroys each of the account's tokens that isStray picks.
func (k *Keeper) destroy(ctx context.Context, account string, records []record, isStray func(record) bool) error {
	for _, r := range records {
		if !isStray(r) {
			continue
		}
		// Kanidm answers 404 when another replica was faster.
		err := k.manage(ctx, http.MethodDelete, account, r.ID, nil, &struct{}{})
		if err != nil && !fault.Is(err, fault.AccessDenied) {
			return err
		}
	}
	return nil
}

// refuseAdministrator asks Kanidm for the groups of a token's account. Kanidm shows them to the account
// itself and not to its manager, so this takes a token of that account.
func (k *Keeper) refuseAdministrator(ctx context.Context, account string, token state.Minted) error {
	var self struct {
		YouAre struct{ Attrs struct{ MemberOf []string } }
	}
	if err := k.send(ctx, token, http.MethodGet, "/v1/self", nil, &self); err != nil {
		return err
	}
	// Every group that administers Kanidm is a member of this one. Every account is in some group.
	groups := self.YouAre.Attrs.MemberOf
	if len(groups) == 0 || strings.Contains(" "+strings.Join(groups, " "), " idm_high_privilege@") {
		return fmt.Errorf("account %s %w", account, errAdministrator)
	}
	return nil
}

var errAdministrator = fault.New(fault.AccessDenied,
	"can administer Kanidm (it is in idm_high_privilege), and so could whoever stole the hub's state",
	"take it out of that group and restart the hub, or take it from the keeper and give its API token in hub.accounts")
