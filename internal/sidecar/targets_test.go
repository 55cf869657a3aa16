package sidecar

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/engine"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/renewal"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// looksWithin counts how often a sidecar that finds no targets, and has no caller, looks for them.
func looksWithin(t *testing.T, span time.Duration, seed uint64) int {
	defer func(usual func() float64) { renewal.Random = usual }(renewal.Random)
	renewal.Random = rand.New(rand.NewPCG(seed, 0)).Float64
	lines := new(testkit.Log)
	log := slog.New(slog.NewTextHandler(lines, nil))
	owner := testkit.Must(files.Own(files.Dir(testkit.Dir(t)), -1, log))
	defer owner.Release()
	testkit.Write(t, owner.Socket(), "")
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), span)
		defer cancel()
		options := Options{Options: engine.Options{Config: new(config.Config), Log: log}, Broken: errors.New("wrong")}
		s := Sidecar{Options: options, owner: owner, ready: make(chan struct{}), ctx: ctx}
		testkit.Check(t, s.maintain())
	})
	return strings.Count(lines.String(), "there are no targets to serve")
}

func TestLooksForTargetsBeginSoonAndThenSpreadOut(t *testing.T) {
	counts := map[int]bool{}
	for seed := range uint64(4) {
		if n := looksWithin(t, 4*time.Second, seed); n < 2 {
			t.Errorf("seed %d: %d looks in the first seconds", seed, n)
		}
		n := looksWithin(t, 20*time.Minute, seed)
		if n < 25 || n > 60 {
			t.Errorf("seed %d: %d looks in 20 minutes", seed, n)
		}
		counts[n] = true
	}
	if len(counts) == 1 {
		t.Error("sidecars that start together keep looking together")
	}
}
