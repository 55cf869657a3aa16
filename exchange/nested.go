package exchange

import (
	"encoding/json"
	"strings"
)

// liftNested copies each wanted claim that lies inside another, such as
// Keycloak's realm_access.roles, to the top under its dotted name.
func (claims claimSet) liftNested(wanted map[string][]string) {
	for name := range wanted {
		if value, found := claims.find(name); found {
			claims[name] = value
		}
	}
}

// find follows a dotted path. A claim's own name may hold dots, as kubernetes.io
// and any URL do, so each dot is tried as a step and the whole name comes first.
func (claims claimSet) find(path string) (json.RawMessage, bool) {
	if value, found := claims[path]; found {
		return value, true
	}
	for dot := strings.LastIndexByte(path, '.'); dot >= 0; dot = strings.LastIndexByte(path[:dot], '.') {
		var inner claimSet
		if json.Unmarshal(claims[path[:dot]], &inner) != nil {
			continue
		}
		if value, found := inner.find(path[dot+1:]); found {
			return value, true
		}
	}
	return nil, false
}
