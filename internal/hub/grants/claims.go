package grants

import (
	"bytes"
	"encoding/json"
	"errors"
	"strconv"
)

// Claims are the facts about a caller. A claim that is an array has several
// values, and a condition holds if it allows any of them.
type Claims map[string][]string

// The claims of a Kubernetes caller.
const (
	Namespace      = "namespace"
	ServiceAccount = "service_account"
	Pod            = "pod"
)

// PodClaims are the claims of a Kubernetes caller.
func PodClaims(namespace, serviceAccount, pod string) Claims {
	return Claims{Namespace: {namespace}, ServiceAccount: {serviceAccount}, Pod: {pod}}
}

// ParseClaims reads a token's payload. A number or a boolean counts as the text
// that spells it. Objects and nulls are left out, so they match nothing.
func ParseClaims(payload []byte) (Claims, error) {
	var object map[string]any
	decoder := json.NewDecoder(bytes.NewReader(payload))
	decoder.UseNumber() // A float would round a long ID to its neighbour's.
	if decoder.Decode(&object) != nil || object == nil || len(bytes.TrimSpace(payload[decoder.InputOffset():])) > 0 {
		return nil, errors.New("the claims are not a JSON object")
	}
	claims := make(Claims, len(object))
	for name, value := range object {
		items, isArray := value.([]any)
		if !isArray {
			items = []any{value}
		}
		for _, item := range items {
			switch item := item.(type) {
			case string:
				claims[name] = append(claims[name], item)
			case json.Number:
				claims[name] = append(claims[name], item.String())
			case bool:
				claims[name] = append(claims[name], strconv.FormatBool(item))
			}
		}
	}
	return claims, nil
}

// One returns the value of a claim that has exactly one, or "".
func (c Claims) One(name string) string {
	if len(c[name]) != 1 {
		return ""
	}
	return c[name][0]
}
