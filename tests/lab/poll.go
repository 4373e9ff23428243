package lab

import (
	"context"
	"fmt"
	"time"
)

const pollInterval = 40 * time.Millisecond

// poll calls check until it passes. On timeout the error carries its last failure.
func poll(ctx context.Context, timeout time.Duration, what string, check func() error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("wait for %s: %w: %w", what, ctx.Err(), err)
		case <-time.After(pollInterval):
		}
	}
}
