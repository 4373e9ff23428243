// Package e2e proves hostnet by packets, on real LXD hosts in the lab.
package e2e

import (
	"fmt"
	"strings"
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

// sharedHost runs cases one after the other on one host. Each sets up all that it needs, so one that fails does not stop the next.
type sharedHost struct {
	t    *testing.T
	host *rig.Machine
}

func (c sharedHost) run(name string, test func(*testing.T, *rig.Machine)) {
	c.t.Run(name, func(t *testing.T) { test(t, c.host.On(t)) })
}

// eventuallySays waits until a command prints the words.
func eventuallySays(t *testing.T, host *rig.Machine, script, words string) {
	t.Helper()
	rig.Eventually(t, func() error {
		if result := host.Try("bash", "-c", script); !strings.Contains(result.String(), words) {
			return fmt.Errorf("`%s` does not say %q: %s", script, words, result)
		}
		return nil
	})
}
