package link

import (
	"errors"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"lxd-hostnet/src/facts"
)

// Lookup asks for a route in the network of a process, or in the host's if pid is 0. No packet is sent.
func Lookup(pid int, lookup facts.Lookup) (facts.Way, error) {
	namespace := netns.None()
	if pid != 0 {
		var err error
		if namespace, err = netns.GetFromPid(pid); err != nil {
			return facts.Way{}, err
		}
		defer namespace.Close()
	}
	handle, err := netlink.NewHandleAt(namespace, unix.NETLINK_ROUTE)
	if err != nil {
		return facts.Way{}, err
	}
	defer handle.Close()
	routes, err := handle.RouteGetWithOptions(lookup.To.AsSlice(), &netlink.RouteGetOptions{Iif: lookup.In, SrcAddr: lookup.From.AsSlice()})
	if _, refused := errors.AsType[unix.Errno](err); err != nil && (!refused || errors.Is(err, unix.EPERM)) {
		return facts.Way{}, err
	} else if len(routes) == 0 || routes[0].Type != unix.RTN_UNICAST && routes[0].Type != unix.RTN_LOCAL {
		return facts.Way{}, facts.ErrNoRoute
	}
	route := facts.Way{Gateway: toAddr(routes[0].Gw), Source: toAddr(routes[0].Src), Local: routes[0].Type == unix.RTN_LOCAL}
	if via, is := routes[0].Via.(*netlink.Via); is {
		route.Gateway, _ = netip.AddrFromSlice(via.Addr)
	}
	link, err := handle.LinkByIndex(routes[0].LinkIndex)
	if err == nil {
		route.Link = link.Attrs().Name
	}
	return route, err
}
