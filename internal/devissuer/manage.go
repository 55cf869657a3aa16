package devissuer

import (
	"encoding/json"
	"net/http"
	"slices"
	"time"
)

// A management is one call about the API tokens of an account.
type management struct {
	account             string
	isManager, mayWrite bool
}

// managing authenticates the caller. Like Kanidm, it lets a manager act on any account that it manages,
// even on one that administers Kanidm.
func (iss *Issuer) managing(serve func(http.ResponseWriter, *http.Request, management)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		caller, ok := iss.authenticate(bearer(r))
		if !ok {
			writeJSON(w, http.StatusUnauthorized, "notauthenticated")
			return
		}
		account, ok := iss.accounts[r.PathValue("account")]
		if !ok {
			writeJSON(w, http.StatusNotFound, "nomatchingentries")
			return
		}
		serve(w, r, management{
			account:   account.Name,
			isManager: account.ManagedBy == caller.Name || slices.Contains(caller.Groups, account.ManagedBy),
			mayWrite:  iss.apiTokens[bearer(r)].Purpose == "readwrite",
		})
	}
}

// serveList gives anyone but a manager an empty list, and no error.
func (iss *Issuer) serveList(w http.ResponseWriter, _ *http.Request, m management) {
	list := []APIToken{}
	if m.isManager {
		list = copyOf(iss.listed[m.account])
	}
	writeJSON(w, http.StatusOK, list)
}

func (iss *Issuer) serveMint(w http.ResponseWriter, r *http.Request, m management) {
	var asked struct {
		Label     string `json:"label"`
		Expiry    *int64 `json:"expiry"`
		ReadWrite *bool  `json:"read_write"`
		Compact   bool   `json:"compact"`
	}
	if json.NewDecoder(r.Body).Decode(&asked) != nil || asked.ReadWrite == nil {
		http.Error(w, "Failed to deserialize the JSON body", http.StatusUnprocessableEntity)
		return
	}
	if m.refuseWrite(w) {
		return
	}
	options := APITokenOptions{Label: asked.Label, ReadWrite: *asked.ReadWrite, Compact: asked.Compact}
	if asked.Expiry != nil {
		options.Expiry = time.Unix(*asked.Expiry, 0)
	}
	writeJSON(w, http.StatusOK, iss.newAPIToken(m.account, options))
}

func (iss *Issuer) serveDestroy(w http.ResponseWriter, r *http.Request, m management) {
	listed := iss.listed[m.account]
	i := slices.IndexFunc(listed, func(record *APIToken) bool { return record.ID == r.PathValue("id") })
	if i < 0 {
		writeJSON(w, http.StatusNotFound, "nomatchingentries")
	} else if !m.refuseWrite(w) {
		iss.destroy(listed[i])
		writeJSON[*string](w, http.StatusOK, nil)
	}
}

func (m management) refuseWrite(w http.ResponseWriter) bool {
	switch {
	case !m.isManager:
		writeJSON(w, http.StatusNotFound, "nomatchingentries")
	case !m.mayWrite:
		writeJSON(w, http.StatusForbidden, "accessdenied")
	default:
		return false
	}
	return true
}
