// Package exchange trades a long-lived token for a short-lived one (RFC 8693)
// at Kanidm or another issuer, and verifies what comes back.
package exchange

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// A Kind is the dialect that an issuer speaks.
type Kind string

// The kinds of issuer.
const (
	Kanidm  Kind = "kanidm"
	Generic Kind = "generic"
)

// A TokenKind picks one token of the issuer's reply.
type TokenKind string

// The tokens of a reply. Kanidm puts names and groups in the ID token only.
const (
	IDToken     TokenKind = "id"
	AccessToken TokenKind = "access"
)

// A ClientAuth is the way in which a client presents its secret.
type ClientAuth string

// The two ways of RFC 6749, section 2.3.1.
const (
	// ClientAuthBasic sends the secret in an Authorization header.
	ClientAuthBasic ClientAuth = "basic"
	// ClientAuthPost sends it in the form.
	ClientAuthPost ClientAuth = "post"
)

// Config describes the exchange for one audience. Optional parameters are sent
// only when set.
type Config struct {
	// IssuerURL is Kanidm's origin, or a generic issuer's identifier. HTTPS only.
	IssuerURL string
	// Kind defaults to Kanidm.
	Kind Kind
	// Audience is, for Kanidm, the OAuth2 client's name.
	Audience string
	Scopes   []string
	// Token defaults to IDToken with Kanidm and to AccessToken otherwise.
	Token TokenKind
	// RequireClaims lists values that each claim must be or contain. A name
	// with dots, such as realm_access.roles, also finds a claim inside another.
	RequireClaims map[string][]string

	// ClientID is for a generic issuer.
	ClientID string
	// ClientAuth is for a generic issuer. It defaults to ClientAuthPost if the
	// issuer's metadata lists that method, and to ClientAuthBasic otherwise.
	ClientAuth ClientAuth
	// Parameters are more form fields for a generic issuer, such as Dex's
	// connector_id. None may be a field of the protocol: see IsProtocolField.
	Parameters map[string]string
	// SubjectTokenType defaults to the access token URN.
	SubjectTokenType   string
	RequestedTokenType string
	Resource           string

	// Transport defaults to one that trusts the system's roots and honours HTTPS_PROXY.
	Transport http.RoundTripper
}

// Credentials are what one exchange presents.
type Credentials struct {
	SubjectToken Secret
	// ClientSecret is for a generic issuer.
	ClientSecret Secret
}

// A Client makes exchanges for one audience. It remembers the issuer's
// endpoints and keys, and no token. It is safe for concurrent use.
type Client struct {
	settings settings
	known    atomic.Pointer[metadata]
}

// settings are a Config with its defaults, and what follows from it.
type settings struct {
	Config
	// issuer is the "iss" of the tokens, and addressee is what their "aud" must hold.
	issuer, addressee string
	// server is the issuer as messages call it.
	server string
}

// New checks config. It does not touch the network.
func New(config Config) (*Client, error) {
	s := settings{Config: config, issuer: strings.TrimRight(config.IssuerURL, "/"), server: "the issuer"}
	s.SubjectTokenType = cmp.Or(s.SubjectTokenType, accessTokenType)
	if s.Transport == nil {
		s.Transport = transport.NewPool(transport.Route{}, nil)
	}
	switch s.Kind {
	case Kanidm, "":
		s.Kind, s.server = Kanidm, "Kanidm"
		s.Token = cmp.Or(s.Token, IDToken)
		s.ClientID, s.addressee = s.Audience, s.Audience
		s.issuer += "/oauth2/openid/" + url.PathEscape(s.Audience)
	case Generic:
		s.Token = cmp.Or(s.Token, AccessToken)
		s.addressee = cmp.Or(s.Audience, s.Resource, s.ClientID)
	}
	if s.addressee == "" || !isHTTPS(s.IssuerURL) || s.Token != IDToken && s.Token != AccessToken {
		return nil, errors.New("exchange: a Config needs an Audience, an https:// IssuerURL without a user name, " +
			"and a known Kind and Token")
	}
	for name := range s.Parameters {
		if IsProtocolField(name) {
			return nil, fmt.Errorf("exchange: Parameters may not hold %q, a field of the protocol", name)
		}
	}
	return &Client{settings: s}, nil
}

// An attempt is the state of one exchange. Each step reads what the steps before it have left here.
type attempt struct {
	settings
	metadata
	// Reply is the issuer's latest reply to discovery or to the exchange, and answer is the body of the latter.
	*transport.Reply
	answer tokenReply
	// subjectToken and clientSecret may be repeated by the issuer, and are kept out of all that an exchange returns.
	subjectToken, clientSecret string
	// result is complete once run has succeeded.
	result Token
}

// Exchange gets one token and verifies its signature, issuer, audience,
// lifetime and required claims. It returns within 8 s. Every error is an *Error.
func (c *Client) Exchange(ctx context.Context, credentials Credentials) (Token, error) {
	ctx, cancel := context.WithTimeout(ctx, budget.Exchange)
	defer cancel()
	a := attempt{
		settings:     c.settings,
		subjectToken: credentials.SubjectToken.Reveal(), clientSecret: credentials.ClientSecret.Reveal(),
	}
	if known := c.known.Load(); known != nil {
		a.metadata = *known
	}
	err := a.run(ctx)
	// After an outage, carry on from the steps that worked: that lets a slow issuer succeed in the end.
	// After a refusal, the client may have changed.
	if err != nil && !fault.IsOutage(err) {
		a.metadata = metadata{}
	}
	c.known.Store(new(a.metadata))
	if err == nil {
		return a.result, nil
	}
	return Token{}, fault.From(err).Without(a.subjectToken, a.clientSecret)
}

func (a *attempt) run(ctx context.Context) (err error) {
	if a.TokenEndpoint == "" {
		err = a.discover(ctx)
	}
	// Keys come first: each exchange is a write at the issuer, wasted if its
	// result cannot be verified. Another issuer's token may be opaque, and need none.
	if err == nil && a.Kind == Kanidm && a.keys == nil {
		err = a.fetchKeys(ctx)
	}
	if err == nil {
		err = a.request(ctx)
	}
	if err == nil {
		err = a.verify(ctx)
	}
	return err
}

func isHTTPS(rawURL string) bool {
	u, err := url.Parse(rawURL)
	return err == nil && u.Scheme == "https" && u.Hostname() != "" && u.User == nil
}
