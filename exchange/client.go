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
	"slices"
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
	config   Config
	issuer   string
	endpoint atomic.Pointer[discovery]
	keys     atomic.Pointer[keySet]
}

// New checks config. It does not touch the network.
func New(config Config) (*Client, error) {
	config.Kind = cmp.Or(config.Kind, Kanidm)
	config.SubjectTokenType = cmp.Or(config.SubjectTokenType, accessTokenType)
	if config.Transport == nil {
		config.Transport = transport.NewPool(transport.Route{}, nil)
	}
	c := &Client{issuer: strings.TrimRight(config.IssuerURL, "/")}
	switch config.Kind {
	case Kanidm:
		config.Token = cmp.Or(config.Token, IDToken)
		config.ClientID = config.Audience
		c.issuer += "/oauth2/openid/" + url.PathEscape(config.Audience)
	case Generic:
		config.Token = cmp.Or(config.Token, AccessToken)
	default:
		return nil, fmt.Errorf("exchange: unknown Kind %q", config.Kind)
	}
	c.config = config
	switch {
	case !isHTTPS(config.IssuerURL):
		return nil, errors.New("exchange: IssuerURL must be an https:// URL without a user name")
	case config.Token != IDToken && config.Token != AccessToken:
		return nil, fmt.Errorf("exchange: unknown Token %q", config.Token)
	case c.audience() == "" || config.Kind == Kanidm && config.Audience == "":
		return nil, errors.New("exchange: Audience is empty")
	case !slices.Contains([]ClientAuth{"", ClientAuthBasic, ClientAuthPost}, config.ClientAuth):
		return nil, fmt.Errorf("exchange: unknown ClientAuth %q", config.ClientAuth)
	case config.Kind == Kanidm && (config.ClientAuth != "" || len(config.Parameters) > 0):
		return nil, errors.New("exchange: ClientAuth and Parameters are only for a generic issuer")
	}
	for name := range config.Parameters {
		if IsProtocolField(name) {
			return nil, fmt.Errorf("exchange: Parameters may not hold %q, a field of the protocol", name)
		}
	}
	return c, nil
}

// Exchange gets one token and verifies its signature, issuer, audience,
// lifetime and required claims. It returns within 8 s. Every error is an *Error.
func (c *Client) Exchange(ctx context.Context, credentials Credentials) (Token, error) {
	ctx, cancel := context.WithTimeout(ctx, budget.Exchange)
	defer cancel()
	token, failure := c.exchange(ctx, credentials)
	if failure == nil {
		return token, nil
	}
	// After an outage, carry on from the steps that worked: that lets a slow issuer
	// succeed in the end. After anything else, the client may have changed.
	if !fault.IsOutage(failure) {
		c.endpoint.Store(nil)
		c.keys.Store(nil)
	}
	return Token{}, failure.Without(credentials.secrets()...)
}

func (c *Client) exchange(ctx context.Context, credentials Credentials) (Token, *Error) {
	if credentials.SubjectToken.Reveal() == "" {
		return Token{}, &Error{Code: CredentialRejected, Message: "the subject token is empty", Hint: "set subject_token_file"}
	}
	endpoints := c.endpoint.Load()
	if endpoints == nil {
		var failure *Error
		if endpoints, _, failure = c.discover(ctx); failure != nil {
			return Token{}, failure
		}
		c.endpoint.Store(endpoints)
	}
	// Keys come first: each exchange is a write at the issuer, wasted if its
	// result cannot be verified. An opaque token needs none.
	if c.config.Kind == Kanidm && c.keys.Load() == nil {
		if failure := c.fetchKeys(ctx, endpoints); failure != nil {
			return Token{}, failure
		}
	}
	reply, failure := c.request(ctx, endpoints, credentials)
	if failure != nil {
		return Token{}, failure
	}
	token, failure := c.verify(ctx, endpoints, reply, credentials)
	if failure != nil {
		failure.OperationID = cmp.Or(failure.OperationID, reply.OperationID())
		return Token{}, failure
	}
	return token, nil
}

// audience is what a token's "aud" must hold.
func (c *Client) audience() string {
	return cmp.Or(c.config.Audience, c.config.Resource, c.config.ClientID)
}

// name is the issuer as messages call it.
func (c *Client) name() string {
	if c.config.Kind == Kanidm {
		return "Kanidm"
	}
	return "the issuer"
}

func isHTTPS(rawURL string) bool {
	u, err := url.Parse(rawURL)
	return err == nil && u.Scheme == "https" && u.Hostname() != "" && u.User == nil
}
