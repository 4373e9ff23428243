// Package e2e proves hostnet by packets, on real LXD hosts in the lab.
package e2e

import (
	"testing"

	"lxd-hostnet/tests/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

const (
	exposeController = "expose-controller=true"
	// allowRemote admits the machines beyond the router, and not those on the hosts' link.
	allowRemote = "firewall-allowlist=203.0.113.0/24"
	remoteLink  = "203.0.113.0/24"
)

// setUp gives a test a host of its own, and the two shared outside machines.
func setUp(t *testing.T) (host, remote, neighbour *rig.Machine) {
	t.Helper()
	t.Parallel()
	return rig.NewHost(t), rig.Shared(t, "remote"), rig.Shared(t, "neighbour")
}
