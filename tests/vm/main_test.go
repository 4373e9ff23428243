//go:build vm

// Package vm proves by packets what needs a kernel of its own. `make test-vm` runs it.
package vm

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"lxd-hostnet/tests/rig"
)

func TestMain(m *testing.M) {
	rig.Patience = 3 * time.Minute
	rig.Main(m)
}

const (
	ourBridge = "hostnetbr0"
	// slowHost gives a change to links the time that emulation takes.
	slowHost = "rollback-timeout=600"
	// allowRemote admits the machines beyond the router, and not those on the hosts' link.
	allowRemote = "firewall-allowlist=203.0.113.0/24, 2001:db8:113::/64"
)

var (
	hostsLink       = netip.MustParsePrefix("198.51.100.0/24")
	remotesLinkIPv6 = netip.MustParsePrefix("2001:db8:113::/64")
)

// setUp gives a test the VM as it was saved, and the two shared outside machines.
func setUp(t *testing.T) (vm *rig.VM, remote, neighbour *rig.Machine) {
	t.Helper()
	return rig.NewVM(t), rig.Shared(t, "remote"), rig.Shared(t, "neighbour")
}

// stages runs subtests that build on each other, and stops at the first that fails.
func stages(t *testing.T, vm *rig.VM) func(name string, stage func(*testing.T, *rig.VM)) {
	return func(name string, stage func(*testing.T, *rig.VM)) {
		if !t.Run(name, func(t *testing.T) { stage(t, vm.On(t)) }) {
			t.FailNow()
		}
	}
}

// useNetplan replaces cloud-init's network, and turns cloud-init off, which saves much of a boot.
func useNetplan(vm *rig.VM, text string) {
	vm.Sh("touch /etc/cloud/cloud-init.disabled; rm /etc/netplan/*")
	vm.Put("/etc/netplan/50-site.yaml", text, 0o600)
	vm.Sh("netplan apply")
}

// webAddress waits for the guest web to have an address in the subnet.
func webAddress(t *testing.T, vm *rig.VM, subnet netip.Prefix) (found netip.Addr) {
	t.Helper()
	rig.Eventually(t, func() error {
		listed := vm.Must("lxc", "list", "web", "--columns", "46", "--format", "csv")
		for word := range strings.FieldsFuncSeq(listed, func(r rune) bool { return strings.ContainsRune(" ,\"\n", r) }) {
			if addr, err := netip.ParseAddr(word); err == nil && subnet.Contains(addr) {
				found = addr
				return nil
			}
		}
		return fmt.Errorf("web has no address in %s: %s", subnet, listed)
	})
	return found
}

// eventually waits until a script succeeds.
func eventually(t *testing.T, machine *rig.Machine, format string, args ...any) {
	t.Helper()
	script := fmt.Sprintf(format, args...)
	rig.Eventually(t, func() error {
		if result := machine.Try("bash", "-euc", script); result.Code != 0 {
			return fmt.Errorf("`%s`: %s", script, result)
		}
		return nil
	})
}

// requireOnlyChosenBridgesFiltered checks that br_netfilter is loaded, with its switches for all bridges off.
func requireOnlyChosenBridgesFiltered(t *testing.T, vm *rig.VM) {
	t.Helper()
	require.Equal(t, "0\n0\n0", vm.Sh("cat /proc/sys/net/bridge/bridge-nf-call-{ip,ip6,arp}tables"))
}
