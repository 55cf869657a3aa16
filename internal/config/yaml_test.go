package config

import (
	"runtime"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/text"
)

func TestMergesAreResolvedAsTheLibraryDoes(t *testing.T) {
	config := mustLoad(t, head+`targets:
  base: &base {url: "https://base.example.com"}
  a: &a {<<: *base, scopes: openid}
  prod: &prod {url: "https://prod.example.com"}
  both: {<<: [*a, *prod]}
`)
	if got := config.Targets[3].URL; got != "https://base.example.com" {
		t.Fatalf("got %s", got)
	}
}

func TestEveryKeyIsAVariable(t *testing.T) {
	environ := []string{Prefix + "TARGETS=my-api"}
	settings := func(variable string) *Settings {
		s, err := Read(Sources{Environ: append(environ, variable+"=chosen")})
		if err != nil {
			t.Fatal(err)
		}
		return s
	}
	for key, f := range fieldsOf(new(topKeys)) {
		if f.form != "nested" && fieldsOf(settings(Prefix + text.VariablePart(key)).top)[key].Text != "chosen" {
			t.Errorf("%s was not read", key)
		}
	}
	for key := range fieldsOf(new(targetKeys)) {
		if fieldsOf(settings(Prefix + "TARGET_MY_API_" + text.VariablePart(key)).targets["my-api"])[key].Text != "chosen" {
			t.Errorf("%s of a target was not read", key)
		}
	}
}

// An empty secret was meant for some account, so its caller must not take the broker of an earlier step.
func TestAnEmptySecretCountsWhenItIsTheOnlyVariable(t *testing.T) {
	sources := Sources{FileFlag: "/x.yaml", Content: []byte("issuer_url: a\ntargets: {a: }")}
	if s, err := Read(sources); err != nil || s.WithoutSecrets() == nil {
		t.Fatalf("a later step has no settings: %v", err)
	}
	sources.Environ = []string{Prefix + "SUBJECT_TOKEN="}
	if s, err := Read(sources); err != nil || s.WithoutSecrets() != nil {
		t.Fatalf("it passes for a later step: %v", err)
	}
}

func TestVariablesWithoutThePrefixAreNotRead(t *testing.T) {
	for name, content := range map[string]string{"URL": "bare", "TOKEN": "bare", "DIR": "bare", Prefix + "TARGETS": "a", Prefix + "LOG_LEVEL": "warn"} {
		t.Setenv(name, content)
	}
	s, err := Read(Sources{Inherit: true})
	if err != nil || s.top.LogLevel.Text != "warn" || s.top.Dir.Text+s.targets["a"].URL.Text+s.targets["a"].Token.Text != "" {
		t.Fatalf("got %+v, %v", s, err)
	}
}

func TestHugeFileGetsAShortRefusal(t *testing.T) {
	one := head + "targets:\n  a:\n"
	for name, content := range map[string]string{
		"many values": one + "    scopes: [" + strings.Repeat("x,", 500_000) + "]",
		"many keys":   one + "    require_claims:\n" + strings.Repeat("      a: b\n", 90_000),
		"a long key":  one + "    ? " + strings.Repeat("x ", 500_000) + "\n    : b",
		"a long word": one + "    provider: " + strings.Repeat("x", 1_000_000),
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := loadSettings(t, content)
		runtime.ReadMemStats(&after)
		if used := (after.TotalAlloc - before.TotalAlloc) >> 20; err == nil || len(err.Error()) > 500 || used > 90 {
			t.Errorf("%s: %d MiB allocated, and %.600v", name, used, err)
		}
	}
}
