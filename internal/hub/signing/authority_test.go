package signing_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/hub/signing"
	"github.com/tokenbroker/tokenbroker/internal/hub/state"
	"github.com/tokenbroker/tokenbroker/internal/selfsigned"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func issue(all state.Document, host string) *x509.Certificate {
	return testkit.Must(signing.Issue(signing.FindAuthority(all, host, signing.CertificateLife))).Leaf
}

func verify(leaf *x509.Certificate, host string, trusted state.Document) error {
	roots := x509.NewCertPool()
	for _, ca := range trusted.Authorities {
		roots.AppendCertsFromPEM([]byte(ca.Certificate))
	}
	_, err := leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: host})
	return err
}

func TestAnAuthorityVouchesForItsHostAlone(t *testing.T) {
	own := []string{"hub.example.com", "localhost", "192.0.2.7", "2001:db8::7"}
	others := []string{"example.com", "a.hub.example.com", "git.example.com", "192.0.2.8", "2001:db8::8"}
	for _, host := range own {
		all := rotated(state.Document{}, host)
		testkit.Check(t, verify(issue(all, host), host, all))

		ca := all.Authorities[0]
		issuer := testkit.Must(tls.X509KeyPair([]byte(ca.Certificate), []byte(ca.Private.Reveal())))
		for _, other := range slices.Concat(own, others) {
			cert, key, err := selfsigned.Issue(selfsigned.Server("another server", other), &issuer)
			testkit.Check(t, err)
			err = verify(testkit.Must(tls.X509KeyPair(cert, key)).Leaf, other, all)
			invalid, _ := errors.AsType[x509.CertificateInvalidError](err)
			if other != host && invalid.Reason != x509.CANotAuthorizedForThisName {
				t.Errorf("the CA of %s, for %s: %v", host, other, err)
			}
		}
	}
}

// A caller's copy of the authorities is 300 days old, and a certificate is used until the day before it ends.
func TestTwentyFiveYearsOfCertificates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const host, step = "hub.example.com", signing.CertificateLife - day
		var all state.Document
		var history []state.Document
		for start := time.Now(); time.Since(start) < 25*365*day; {
			all = rotated(all, host)
			history = append(history, all)
			leaf := issue(all, host)
			time.Sleep(step)
			err := verify(leaf, host, history[max(0, len(history)-int(300*day/step))])
			if err != nil || len(all.Authorities) > 3 {
				t.Fatalf("after %s, with %d authorities: %v", time.Since(start), len(all.Authorities), err)
			}
		}
	})
}

func TestReplicasWithDifferentURLsKeepEachOthersAuthority(t *testing.T) {
	old := rotated(state.Document{}, "old.example.com")
	if signing.FindAuthority(old, "new.example.com", 0).Host != "" {
		t.Error("the old authority issued for the new name")
	}
	both := rotated(old, "new.example.com")
	if again := rotated(both, "old.example.com"); len(again.Authorities) != 2 {
		t.Errorf("%d authorities", len(again.Authorities))
	}
	testkit.Check(t, verify(issue(both, "old.example.com"), "old.example.com", old))
	testkit.Check(t, verify(issue(both, "new.example.com"), "new.example.com", both))
}

func TestAClockThatWasAheadCostsNoAuthority(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const host = "hub.example.com"
		ahead := rotated(state.Document{}, host)
		ahead.Authorities[0].Created = time.Now().Add(30 * day)
		if signing.FindAuthority(ahead, host, 0).Host != "" {
			t.Error("an authority from the future is in use")
		}
		all := rotated(state.Document{}, host)
		time.Sleep(signing.AuthorityLife + day)
		if later := rotated(all, host); later.Authorities[0].Certificate != all.Authorities[0].Certificate {
			t.Error("the first authority is gone")
		}
	})
}
