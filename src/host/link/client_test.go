package link

import (
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/vishvananda/netlink"
)

func TestOnlyBridgesThatStayOnTheMachineAreServed(t *testing.T) {
	bridge := func(index int, name string) netlink.Link {
		return &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Index: index, Name: name}}
	}
	on := func(master int) netlink.LinkAttrs { return netlink.LinkAttrs{Index: 100 + master, MasterIndex: master} }
	to := func(cidr string) *net.IPNet { _, network, _ := net.ParseCIDR(cidr); return network }
	links := []netlink.Link{
		bridge(1, "lxdbr0"),
		bridge(2, "guests"), &netlink.Veth{LinkAttrs: on(2)}, &netlink.Tuntap{LinkAttrs: on(2)},
		bridge(3, "nic"), &netlink.Veth{LinkAttrs: on(3)}, &netlink.Device{LinkAttrs: on(3)},
		bridge(4, "overlay"), &netlink.Vxlan{LinkAttrs: on(4)},
		bridge(5, "default"), &netlink.Veth{LinkAttrs: on(5)},
		bridge(6, "multipath"),
		bridge(7, "vpn"), &netlink.Tuntap{LinkAttrs: on(7)},
		bridge(8, "wildcard+"),
		&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Index: 9, Name: "eth0"}},
	}
	routes := []netlink.Route{
		{LinkIndex: 2, Dst: to("10.0.0.0/8")},
		{LinkIndex: 5, Dst: to("::/0")},
		{MultiPath: []*netlink.NexthopInfo{{LinkIndex: 6}}},
		{LinkIndex: 7, Dst: to("128.0.0.0/1")},
	}
	assert.Equal(t, []string{"guests", "lxdbr0"}, guestBridges(links, routes))
}
