//go:build vm

package vm

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"lxd-hostnet/tests/rig"
)

// tenantUnit runs a machine that LXD knows nothing of, as libvirt would, on the bridge br1.
const tenantUnit = `[Unit]
Wants=sys-subsystem-net-devices-br1.device
After=sys-subsystem-net-devices-br1.device

[Service]
ExecStartPre=sh -ec 'ip netns add tenant; ip link add vnet0 up master br1 type veth peer name eth0 netns tenant'
ExecStartPre=sh -ec 'ip -n tenant addr add %s/24 dev eth0; ip -n tenant link set eth0 up; ip -n tenant link set lo up'
ExecStart=ip netns exec tenant labnet serve

[Install]
WantedBy=multi-user.target
`

// firewallUnit loads the administrator's rules at boot, as netfilter-persistent does.
const firewallUnit = `[Unit]
DefaultDependencies=no
After=local-fs.target
Wants=network-pre.target
Before=network-pre.target

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=iptables-restore /etc/iptables/rules.v4

[Install]
WantedBy=multi-user.target
`

func TestLoadingBridgeNetfilterCutsOffNoBridgeOfTheAdministrators(t *testing.T) {
	vm, remote, neighbour := setUp(t)
	useNetplan(vm, fmt.Sprintf(`network:
  version: 2
  ethernets:
    eth0: {match: {macaddress: %[1]q}, set-name: eth0}
    %[2]s: {}
  bridges:
    br0: {interfaces: [eth0], macaddress: %[1]q, dhcp4: true, parameters: {stp: false}}
    br1: {interfaces: [%[2]s], link-local: [], accept-ra: false, parameters: {stp: false}}
`, vm.MAC, vm.Hardware.Trunk.Name))
	vm.Put("/etc/iptables/rules.v4", "*filter\n:FORWARD DROP\nCOMMIT\n", 0o644)
	vm.Put("/etc/systemd/system/netfilter-persistent.service", firewallUnit, 0o644)
	vm.Put("/etc/systemd/system/tenant.service", fmt.Sprintf(tenantUnit, vm.Hardware.TrunkIPv4), 0o644)
	vm.Sh(`systemctl enable -q --now netfilter-persistent tenant
		lxc config device add web eth0 nic nictype=bridged parent=br0 name=eth0; lxc exec web -- killall udhcpc`)
	site, tenant := rig.At(webAddress(t, vm, hostsLink), 80), rig.At(vm.Hardware.TrunkIPv4, 80)
	rig.SoonReaches(t, neighbour, site, "web")
	rig.SoonReaches(t, remote, tenant, vm.Name)
	vm.Sh("test ! -e /sys/module/br_netfilter")

	requireOnlyTheNeighbourIsShutOut := func(t *testing.T, vm *rig.VM) {
		requireOnlyChosenBridgesFiltered(t, vm)
		require.Contains(t, vm.Sh("iptables -S FORWARD"), "-P FORWARD DROP")
		rig.SoonReaches(t, remote, tenant, vm.Name)
		rig.SoonReaches(t, remote, site, "web")
		rig.CannotReach(t, neighbour, site)
		vm.Sh("lxc exec web -- ping -c1 -W30 %s", neighbour.IPv4)
	}
	stage := stages(t, vm)
	stage("apply", func(t *testing.T, vm *rig.VM) {
		vm.Must("hostnet", "install")
		vm.Apply(allowRemote)
		requireOnlyTheNeighbourIsShutOut(t, vm)
	})
	stage("boot", func(t *testing.T, vm *rig.VM) {
		refused := rig.NeverReaches(t, neighbour, site)
		vm.Restart()
		requireOnlyTheNeighbourIsShutOut(t, vm)
		refused()
	})
	stage("boot with our rules saved", func(t *testing.T, vm *rig.VM) {
		vm.Sh("iptables-save >/etc/iptables/rules.v4; grep -q physdev /etc/iptables/rules.v4")
		vm.Restart()
		vm.Sh("systemctl is-active netfilter-persistent")
		requireOnlyTheNeighbourIsShutOut(t, vm)
	})
	stage("the module's own default would cut the tenant off", func(t *testing.T, vm *rig.VM) {
		vm.Sh("sysctl -w net.bridge.bridge-nf-call-iptables=1")
		rig.CannotReach(t, remote, tenant)
	})
}
