// Package harden keeps other processes of the same user out of this one.
package harden

import "fmt"

// Process forbids core dumps and tracing.
func Process() error {
	if err := denyInspection(); err != nil {
		return fmt.Errorf("cannot protect this process from inspection: %w", err)
	}
	return nil
}
