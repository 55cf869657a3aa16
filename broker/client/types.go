package client

import "time"

// A Token is what a tool presents at a Target's URL. If that is a proxy, it is the proxy's key.
type Token struct {
	Token string `json:"token"`
	// ExpiresAt and ExpiresIn, in seconds, are zero for a static token or a key.
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	ExpiresIn int64     `json:"expires_in,omitzero"`
}

// A Target says how tools reach one service.
type Target struct {
	Name string `json:"name"`
	// In Service, URL and the way there are what goes with Token: the service's, or else its proxy's.
	Service
	// Upstream is the service, if URL is its proxy.
	Upstream string `json:"upstream,omitempty"`
	// Proxy is the host and port of the target's proxy, if one runs. It takes Key, over plain text or TLS.
	Proxy string `json:"proxy,omitempty"`
	// ProxyCAFile is the proxy's certificate. All in its folder vouch for loopback alone.
	ProxyCAFile string `json:"proxy_ca_file,omitempty"`
	// GitCAFile is the certificate with which the proxy answers git under a forge's own name. It is for git alone.
	GitCAFile string `json:"git_ca_file,omitempty"`
	// Unlisted means that the broker has the target only because a hub grants it.
	Unlisted bool `json:"unlisted,omitempty"`
	// Fingerprint is a digest of the target's settings.
	Fingerprint string `json:"fingerprint"`
	// FingerprintWithoutSecrets is the Fingerprint that a caller computes who has the
	// broker's settings, but none of the secrets that the broker took from variables.
	FingerprintWithoutSecrets string `json:"fingerprint_without_secrets,omitempty"`
	// TokenFile is where a running broker keeps the token, or the proxy's key.
	TokenFile string `json:"token_file,omitempty"`
}

// ID is the name.
func (t Target) ID() string { return t.Name }

// Status is what a broker holds. It has no token in it.
type Status struct {
	Version string         `json:"version"`
	Ready   bool           `json:"ready"`
	Targets []TargetStatus `json:"targets"`
	// Hub is the URL of the hub that the tokens come from, and Caller who it takes this broker for.
	Hub    string `json:"hub,omitempty"`
	Caller string `json:"caller,omitempty"`
}

// TargetStatus is the state of one target.
type TargetStatus struct {
	Name     string `json:"name"`
	Provider string `json:"provider"`
	// State is "starting", "ok", "degraded" (renewal fails, but a good token
	// remains), "failing" or, at a hub that has not been asked for the token, "idle".
	State    string   `json:"state"`
	Identity string   `json:"identity,omitempty"`
	Groups   []string `json:"groups,omitempty"`
	Proxy    string   `json:"proxy,omitempty"`
	// ExpiresIn and ClockSkew are in seconds.
	ExpiresAt         time.Time `json:"expires_at,omitzero"`
	ExpiresIn         int64     `json:"expires_in,omitzero"`
	NextRenewal       time.Time `json:"next_renewal,omitzero"`
	ClockSkew         int64     `json:"clock_skew,omitzero"`
	APITokenExpiresAt time.Time `json:"api_token_expires_at,omitzero"`
	// LastError is the latest failure, kept after recovery.
	LastError   *Error    `json:"last_error,omitempty"`
	LastErrorAt time.Time `json:"last_error_at,omitzero"`
}

// A Report is the result of `tokenbroker doctor`.
type Report struct {
	OK     bool    `json:"ok"`
	Checks []Check `json:"checks"`
}

// The results of a Check.
const (
	Pass = "pass"
	Warn = "warn"
	Fail = "fail"
	Skip = "skip"
)

// A Check is one link in the chain from the settings to the service.
type Check struct {
	// Target is empty for a check of the whole broker.
	Target string `json:"target,omitempty"`
	Name   string `json:"check"`
	// Result is "pass", "warn", "fail" or "skip".
	Result  string `json:"result"`
	Message string `json:"message"`
	Hint    string `json:"hint,omitempty"`
	// Code is the kind of a failure.
	Code Code `json:"error,omitempty"`
}
