package engine

import (
	"context"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/host/link"
)

// Network reads only this machine's links and addresses, which is a small part of an observation's cost.
func Network(ctx context.Context) (facts.Network, error) { return link.Observe(ctx) }
