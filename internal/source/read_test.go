package source_test

import (
	"encoding/base64"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

const (
	jws     = "eyJhbGciOiJIUzI1NiJ9.eyJhY2NvdW50X2lkIjoiYSIsImxhYmVsIjoieCJ9.c2lnbmF0dXJlLXNpZ25hdHVyZQ"
	forgejo = "0123456789abcdef0123456789abcdef01234567"
)

func encode(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }

func TestTokensAsPeopleSaveThem(t *testing.T) {
	path := filepath.Join(t.TempDir(), "token")
	for _, token := range []string{jws, forgejo} {
		for _, saved := range []string{
			token, token + "\n", token + "\r\n", "\ufeff" + token, "  " + token + " \n\n", `"` + token + `"` + "\n", "'" + token + "'",
			"Bearer " + token, `"bearer ` + token + `"`, "Authorization: Bearer " + token, "token " + token,
			"Success: This token will only be displayed ONCE\n" + token + "\n",
			encode(token), encode(token+"\n") + "\n", encode(token)[:40] + "\n" + encode(token)[40:],
			"\xff\xfe" + strings.Join(strings.Split(token+"\r\n", ""), "\x00") + "\x00",
		} {
			for _, c := range []target.Secret{{File: testkit.Write(t, path, saved)}, {Value: exchange.NewSecret(saved)}} {
				if got, err := source.Read(c); err != nil || got.Reveal() != token {
					t.Errorf("%q was read as %q: %v", saved, got.Reveal(), err)
				}
			}
		}
	}
	opaque := encode("an opaque token that is base64 by nature")
	if got, _ := source.Read(target.Secret{Value: exchange.NewSecret(opaque)}); got.Reveal() != opaque {
		t.Errorf("decoded an opaque token to %q", got.Reveal())
	}
}

func TestUnusableFilesNameTheSettingAndTheCure(t *testing.T) {
	dir := t.TempDir()
	if err := syscall.Mkfifo(dir+"/pipe", 0o600); err != nil {
		t.Fatal(err)
	}
	for path, words := range map[string]string{
		dir + "/missing":                      "does not exist",
		dir:                                   "not a regular file",
		dir + "/pipe":                         "not a regular file",
		testkit.Write(t, dir+"/empty", " \n"): "is empty",
		testkit.Write(t, dir+"/quotes", `""`): "is empty",
		testkit.Write(t, dir+"/two", jws+"\n"+jws):                "more than a token",
		testkit.Write(t, dir+"/pasted", "Success: "+jws):          "more than a token",
		testkit.Write(t, dir+"/huge", strings.Repeat(jws, 2_000)): "limit of 120 KiB",
	} {
		_, err := source.Read(target.Secret{Setting: "subject_token_file", File: path})
		if failure := fault.From(err); failure.Code != client.CredentialRejected || failure.Hint == "" ||
			!strings.HasPrefix(err.Error(), "subject_token_file "+path) || !strings.Contains(err.Error(), words) || strings.Contains(err.Error(), "c2ln") {
			t.Errorf("%s: %+v", path, failure)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, seed := range []string{jws, "Bearer " + forgejo + "\r\n", encode(jws + "\nx"), "\xff\xfea", `"'`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, saved string) {
		token, err := source.Read(target.Secret{Value: exchange.NewSecret(saved)})
		if err == nil && !text.IsToken(token.Reveal()) {
			t.Fatalf("accepted %q", token.Reveal())
		}
		if info, _ := jwt.ParseAPIToken(token.Reveal()); info.Label != text.Printable(info.Label) {
			t.Fatalf("label %q", info.Label)
		}
	})
}

func TestAnEmptyClientSecretIsNamedBeforeAnythingIsSent(t *testing.T) {
	path := filepath.Join(t.TempDir(), "secret")
	secretsWith := func(clientSecret target.Secret) error {
		from := testkit.Must(new(source.Factory).New(target.Spec{Credential: target.Credential{
			Kind:         source.Exchanged,
			Secret:       target.Secret{Setting: "subject_token_file", Value: exchange.NewSecret(jws)},
			ClientSecret: clientSecret,
			Exchange:     exchange.Config{IssuerURL: "https://idm.example.com", Kind: exchange.Generic, ClientID: "a"},
		}}))
		_, err := from.Secrets()
		return err
	}
	inFile := target.Secret{Setting: "client_secret_file", File: path}
	wantCause := func(cause string) {
		t.Helper()
		err := secretsWith(inFile)
		if !fault.Is(err, fault.CredentialRejected) {
			t.Fatalf("got %v, want a refusal", err)
		}
		testkit.WantIn(t, err.Error(), "client_secret_file "+path+" "+cause)
	}
	wantCause("does not exist")
	for _, content := range []string{"", " \n"} {
		testkit.Write(t, path, content)
		wantCause("is empty")
	}
	testkit.Write(t, path, "any chäracter")
	testkit.Check(t, secretsWith(inFile))
	testkit.Check(t, secretsWith(target.Secret{Setting: "client_secret_file"}))
}
