//go:build vm

package vm

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"lxd-hostnet/tests/rig"
)

func TestKernelWireGuardReachesALabNode(t *testing.T) {
	vm, _, _ := setUp(t)
	host, laptop, stage := rig.NewHost(t), rig.NewRemote(t), stages(t, vm)
	guest := host.Start("guest")
	web := rig.At(webAddress(t, vm, netip.MustParsePrefix(vm.Sh("lxc network get lxdbr0 ipv4.address")).Masked()), 80)
	rig.CannotReach(t, guest, web)
	peers := fmt.Sprintf("peers=%s %s", vm.Sh("hostnet peer-entry"), host.Sh("hostnet peer-entry"))
	options := []string{"mode=routed", "routed-tunnel=wireguard", "firewall-allowlist=@vpn", slowHost, peers}

	stage("peers", func(t *testing.T, vm *rig.VM) {
		host.Apply(options...)
		vm.Apply(options...)
		require.Contains(t, vm.Sh("ip -d link show hostnetwg0"), " wireguard ")
		rig.SoonReaches(t, guest, web, "web")
		require.Equal(t, guest.IPv4, rig.Reaches(t, guest, web, "web"))
		eventually(t, vm.Machine, "lxc exec web -- labnet dial %s", rig.At(guest.IPv4, 80))
	})
	stage("a new key", func(t *testing.T, vm *rig.VM) {
		stream := rig.Open(t, guest, web)
		require.Equal(t, 3, vm.Try("hostnet", "rotate-key").Code)
		host.Apply(peers + " " + vm.Sh("hostnet rotate-key | sed -n 's/^  //p'"))
		vm.Must("hostnet", "rotate-key", "--now")
		require.NoError(t, stream.Echo(rig.Patience))
	})
	stage("a client", func(t *testing.T, vm *rig.VM) {
		rig.CannotReach(t, laptop, web)
		laptop.Put("/etc/wireguard/hostnet.conf", vm.Must("hostnet", "invite", "laptop"), 0o600)
		laptop.Sh("wg-quick up hostnet 2>&1")
		rig.SoonReaches(t, laptop, web, "web")
	})
	stage("the sandboxed daemon makes the link anew", func(t *testing.T, vm *rig.VM) {
		vm.Sh("ip link del hostnetwg0; modprobe -r wireguard || true")
		rig.SoonReaches(t, guest, web, "web")
	})
}
