package listen

import (
	"encoding/json"
	"io"
	"net/http"
)

// WriteJSON answers with a body that no cache may keep, since it may hold a token.
func WriteJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

// ServeHealth answers a probe that has passed.
func ServeHealth(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") }
