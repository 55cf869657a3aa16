package harness

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// An AuditEvent is one request in the apiserver's audit log.
type AuditEvent struct {
	Verb           string
	User           User
	ObjectRef      struct{ Resource, Namespace, Name string }
	ResponseStatus struct{ Code int }
}

// Audit returns the requests logged so far, without the apiserver's own.
func (c *Cluster) Audit(t testing.TB) []AuditEvent {
	t.Helper()
	var events []AuditEvent
	for line := range strings.Lines(ReadFile(t, c.auditLog)) {
		if strings.HasSuffix(line, "\n") { // The last line may be half written.
			events = append(events, Decode[AuditEvent](t, line))
		}
	}
	return events
}

// AwaitAudit returns the first successful request with this verb for an
// object. The apiserver logs a request only after answering it.
func (c *Cluster) AwaitAudit(t testing.TB, verb, resource, name string) AuditEvent {
	t.Helper()
	var found AuditEvent
	c.Await(t, "the audit log", func() error {
		events := c.Audit(t)
		i := slices.IndexFunc(events, func(e AuditEvent) bool {
			return e.Verb == verb && e.ObjectRef.Resource == resource && e.ObjectRef.Name == name && e.ResponseStatus.Code/100 == 2
		})
		if i < 0 {
			return fmt.Errorf("no %s of %s/%s", verb, resource, name)
		}
		found = events[i]
		return nil
	})
	return found
}
