package connect

import (
	"errors"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"lxd-hostnet/src/rules"
)

// observeGuestBridges lists the bridges that only this machine's own containers and VMs send from.
func observeGuestBridges() ([]string, error) {
	for tries := 1; ; tries++ {
		links, linksErr := netlink.LinkList()
		routes, routesErr := netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
		err := errors.Join(linksErr, routesErr)
		if err == nil {
			return guestBridges(links, routes), nil
		}
		if tries == 10 || !errors.Is(err, netlink.ErrDumpInterrupted) {
			return nil, fmt.Errorf("find this machine's container bridges: %w", err)
		}
	}
}

// guestBridges leaves out each bridge that leads off the machine: a neighbour
// that we redirected would reach the host under our address, past its allowlist.
func guestBridges(links []netlink.Link, routes []netlink.Route) []string {
	uplinks := map[int]bool{}
	for _, link := range links {
		if kind := link.Type(); kind != "veth" && kind != "tuntap" {
			uplinks[link.Attrs().MasterIndex] = true
		}
	}
	// Inside a container the uplink is itself a veth, and only the routes give it away.
	for _, route := range routes {
		if isDefault(route) {
			uplinks[route.LinkIndex] = true
			for _, hop := range route.MultiPath {
				uplinks[hop.LinkIndex] = true
			}
		}
	}
	var bridges []string
	for _, link := range links {
		if attrs := link.Attrs(); link.Type() == "bridge" && !uplinks[attrs.Index] && rules.CanName(attrs.Name) {
			bridges = append(bridges, attrs.Name)
		}
	}
	slices.Sort(bridges)
	return bridges
}

// isDefault also counts the two halves with which a VPN overrides a default route.
func isDefault(route netlink.Route) bool {
	if route.Dst == nil {
		return true
	}
	bits, _ := route.Dst.Mask.Size()
	return bits <= 1
}
