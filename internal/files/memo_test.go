package files

import (
	"encoding/json"
	"os"
	"testing"
)

// Whatever stands behind a good digest is read without a crash, and nothing behind another is believed.
func FuzzMemo(f *testing.F) {
	for _, seed := range []string{`"x"`, `{"Attempts":-1}`, "null", ""} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		path := t.TempDir() + "/memo"
		own, other := Memo[string]{path, "key"}, Memo[string]{path, "other"}
		if err := os.WriteFile(path, own.seal(content), 0o600); err != nil {
			t.Fatal(err)
		}
		var want string
		isValid := json.Unmarshal(content, &want) == nil
		if got, ok := own.Load(); ok != isValid || got != want {
			t.Fatalf("read %q as %q", content, got)
		}
		if got, ok := other.Load(); ok || got != "" {
			t.Fatalf("believed %q", content)
		}
	})
}
