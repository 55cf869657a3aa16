package harness

import (
	"encoding/json"
	"testing"
)

// Decode parses a program's JSON output.
func Decode[T any](t testing.TB, text string) T {
	t.Helper()
	var value T
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return value
}

// Encode is the JSON of a value that always has one.
func Encode[T string | []string | map[string]map[string][]string | map[string]string](value T) string {
	text, _ := json.Marshal(value)
	return string(text)
}
