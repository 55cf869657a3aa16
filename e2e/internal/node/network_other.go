//go:build !linux

package node

import "errors"

func inNetworkOf(int, func() error) error { return errors.ErrUnsupported }
