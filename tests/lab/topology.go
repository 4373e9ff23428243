package lab

import (
	"fmt"
	"net/netip"
	"strconv"
)

// link is one of the lab's two Ethernet segments.
type link struct {
	bridge string
	id     int
	ipv4   netip.Prefix
	ipv6   netip.Prefix
}

var (
	hostLink   = link{"hosts", 1, netip.MustParsePrefix("198.51.100.0/24"), netip.MustParsePrefix("2001:db8::/64")}
	remoteLink = link{"remotes", 2, netip.MustParsePrefix("203.0.113.0/24"), netip.MustParsePrefix("2001:db8:113::/64")}
)

// routerNumber is the last part of the router's addresses on both links.
const routerNumber = 1

// addresses gives a pair that read alike, such as 198.51.100.10 and 2001:db8::10.
func (k link) addresses(number int) (ipv4, ipv6 netip.Addr) {
	octets := k.ipv4.Addr().As4()
	octets[3] = byte(number)
	return netip.AddrFrom4(octets), netip.MustParseAddr(k.ipv6.Addr().String() + strconv.Itoa(number))
}

func (k link) mac(number int) string {
	return fmt.Sprintf("02:00:00:00:%02x:%02x", k.id, number)
}

// kind is a family of nodes, which are counted from 1 and take consecutive addresses.
type kind struct {
	name        string
	link        link
	firstNumber int
	limit       int
}

var (
	routerKind    = &kind{"router", hostLink, routerNumber, 1}
	hostKind      = &kind{"host", hostLink, 10, 80}
	neighbourKind = &kind{"neighbour", hostLink, 99, 41}
	remoteKind    = &kind{"remote", remoteLink, 7, 200}

	kinds = []*kind{routerKind, hostKind, neighbourKind, remoteKind}
)

func (k *kind) nodeName(index int) string {
	if index == 1 && k != hostKind {
		return k.name
	}
	return k.name + strconv.Itoa(index)
}

// node describes a node, whether or not it exists.
func (l *Lab) node(k *kind, index int) *Node {
	number := k.firstNumber + index - 1
	n := &Node{Name: k.nodeName(index), MAC: k.link.mac(number), lab: l, kind: k}
	n.IPv4, n.IPv6 = k.link.addresses(number)
	n.container = container{name: n.Name, cgroups: l.nodeCgroups(n.Name), hasSetpriv: true}
	if k == hostKind {
		n.BridgeIPv4 = netip.MustParsePrefix(fmt.Sprintf("10.20.%d.1/24", index-1))
		n.BridgeIPv6 = netip.MustParsePrefix(fmt.Sprintf("2001:db8:20:%d::1/64", index-1))
	}
	return n
}
