package process

import "fmt"

// Harden forbids core dumps and tracing.
func Harden() error {
	if err := denyInspection(); err != nil {
		return fmt.Errorf("cannot protect this process from inspection: %w", err)
	}
	return nil
}
