package state_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hub/state"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func open(t *testing.T, dir string) *state.State {
	s, err := state.Open(config.HubState{Dir: dir}, nil)
	testkit.Check(t, err)
	return s
}

func addAuthority(certificate string) func(*state.Document) error {
	return func(d *state.Document) error {
		d.Authorities = append(d.Authorities, state.Key{Private: state.NewSecret("private"), Certificate: certificate})
		return nil
	}
}

// The fixture is what format 1 looks like. It must never change, and every later release must read it.
func TestFormat1(t *testing.T) {
	dir, fixture := t.TempDir(), testkit.Read("testdata/format-1.json")
	file := testkit.Write(t, filepath.Join(dir, "state.json"), fixture)
	s := open(t, dir)
	testkit.Check(t, s.Refresh(t.Context()))
	d := s.Current()
	if d.Keeper.Token.Reveal() != "made-up-token" || d.Keeper.Created.Year() != 2026 || len(d.Keeper.Given) != 1 ||
		d.SigningKeys[0].Private.Reveal() != "made-up signing key" ||
		d.Authorities[0].Certificate != "made-up certificate" {
		t.Errorf("read %+v", d)
	}
	shown := fmt.Sprintf("%v %+v %#v", d, d, d)
	if strings.Contains(shown, "up-token") || strings.Contains(shown, " key") {
		t.Errorf("fmt shows a secret: %s", shown)
	}
	if testkit.Read(file) != fixture {
		t.Error("reading wrote")
	}
	// Nothing is lost or renamed when the document is written again.
	testkit.Check(t, s.Update(t.Context(), func(d *state.Document) error { d.Keeper.Mark = "CHANGED"; return nil }))
	squeeze := func(json string) string { return strings.Join(strings.Fields(json), "") }
	if got := squeeze(testkit.Read(file)); got != squeeze(strings.Replace(fixture, "7KQ2M4XA", "CHANGED", 1)) {
		t.Errorf("wrote %s", got)
	}
}

func TestWhatCannotBeReadIsNeverOverwritten(t *testing.T) {
	for content, want := range map[string]string{
		`{"format": 2, "keeper": ["another shape"]}`: "has format 2",
		`{"format": 1, "keeper": {"token": "sec`:     "damaged",
		`{}`:                                         "damaged",
		``:                                           "damaged",
	} {
		dir := t.TempDir()
		s := open(t, dir)
		testkit.Check(t, s.Update(t.Context(), addAuthority("old")))
		file := testkit.Write(t, filepath.Join(dir, "state.json"), content)
		err := s.Update(t.Context(), addAuthority("new"))
		if err == nil || testkit.Read(file) != content || len(s.Current().Authorities) != 1 {
			t.Fatalf("%q gave %v", content, err)
		}
		testkit.WantIn(t, err.Error(), want)
	}
}

func TestNoWriteIsLost(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	var replicas sync.WaitGroup
	for range 4 {
		s := open(t, dir)
		replicas.Go(func() {
			for range 3 {
				if err := s.Update(t.Context(), addAuthority("x")); err != nil {
					t.Error(err)
				}
			}
		})
	}
	replicas.Wait()
	if got := testkit.Read(filepath.Join(dir, "ca.crt")); got != strings.Repeat("x", 12) {
		t.Errorf("ca.crt has %q", got)
	}
	for _, path := range []string{dir, filepath.Join(dir, "state.json")} {
		if mode := testkit.Must(os.Stat(path)).Mode(); mode&0o077 != 0 {
			t.Errorf("%s has mode %s", path, mode)
		}
	}
}

func TestAFailedChangeChangesNothing(t *testing.T) {
	s, refusal := open(t, t.TempDir()), errors.New("no")
	testkit.Check(t, s.Update(t.Context(), addAuthority("old")))
	err := s.Update(t.Context(), func(d *state.Document) error { d.Authorities[0].Certificate = "new"; return refusal })
	if !errors.Is(err, refusal) || s.Current().Authorities[0].Certificate != "old" {
		t.Errorf("got %v and %+v", err, s.Current())
	}
}

func TestItServesFromMemoryWhileTheFolderIsAway(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	testkit.Check(t, open(t, dir).Update(t.Context(), addAuthority("first")))
	s := open(t, dir)
	after := func(isReachable bool) {
		err := s.Refresh(t.Context())
		if len(s.Current().Authorities) != 1 || fault.IsOutage(err) == isReachable {
			t.Fatalf("got %+v and %v", s.Current(), err)
		}
	}
	after(true)
	testkit.Check(t, os.Rename(dir, dir+".away"))
	after(false)
	testkit.Check(t, os.Rename(dir+".away", dir))
	after(true)
}

func TestAnEmptiedStoreIsFilledFromMemory(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	testkit.Check(t, s.Update(t.Context(), addAuthority("only")))
	testkit.Check(t, errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700), s.Refresh(t.Context())))
	restarted := open(t, dir)
	if testkit.Check(t, restarted.Refresh(t.Context())); restarted.Current().Roots() != "only" {
		t.Errorf("the store has %+v", restarted.Current())
	}
}

func TestTheOperatorsCAFileIsLeftAlone(t *testing.T) {
	dir := t.TempDir()
	file := testkit.Write(t, filepath.Join(dir, "ca.crt"), "theirs")
	err := open(t, dir).Update(t.Context(), func(d *state.Document) error { d.Keeper.Mark = "new"; return nil })
	if err != nil || testkit.Read(file) != "theirs" {
		t.Errorf("got %v and %q", err, testkit.Read(file))
	}
}
