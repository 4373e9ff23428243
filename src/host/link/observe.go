// Package link reads and changes links, addresses and routes, over netlink.
package link

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"

	"github.com/vishvananda/netlink"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/rules"
)

// Observe reads the host's links and addresses.
func Observe() (facts.Network, error) {
	links, err := dump(netlink.LinkList)
	if err != nil {
		return facts.Network{}, fmt.Errorf("list links: %w", err)
	}
	addresses, err := dump(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return facts.Network{}, fmt.Errorf("list addresses: %w", err)
	}
	return facts.Network{
		Links:           toLinks(links, addresses),
		Primary:         primaryAddresses(),
		Families:        Families(),
		BridgeNetfilter: isOn("net/bridge/bridge-nf-call-iptables") || isOn("net/bridge/bridge-nf-call-ip6tables"),
		Forwarding:      map[rules.Family]bool{rules.IPv4: isOn("net/ipv4/ip_forward"), rules.IPv6: isOn("net/ipv6/conf/all/forwarding")},
	}, nil
}

// Families lists the IP versions that the kernel has.
func Families() []rules.Family {
	if _, err := os.Stat("/proc/sys/net/ipv6"); err != nil {
		return []rules.Family{rules.IPv4}
	}
	return rules.Families
}

// dump repeats a listing that a concurrent change interrupted.
func dump[T any](list func() ([]T, error)) (items []T, err error) {
	for range 10 {
		if items, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return items, err
}

func toLinks(links []netlink.Link, addresses []netlink.Addr) []facts.Link {
	names := map[int]string{}
	for _, link := range links {
		names[link.Attrs().Index] = link.Attrs().Name
	}
	prefixes := map[int][]netip.Prefix{}
	for _, address := range addresses {
		if prefix := toPrefix(address.IPNet); prefix.Addr().IsGlobalUnicast() {
			prefixes[address.LinkIndex] = append(prefixes[address.LinkIndex], prefix)
		}
	}
	observed := make([]facts.Link, len(links))
	for i, link := range links {
		attrs := link.Attrs()
		observed[i] = facts.Link{
			Name: attrs.Name, Kind: facts.LinkKind(link.Type()), Master: names[attrs.MasterIndex],
			Addresses: prefixes[attrs.Index],
		}
		if attrs.MasterIndex != 0 {
			observed[i].Hairpin = readsOne("/sys/class/net/" + attrs.Name + "/brport/hairpin_mode")
		}
	}
	return observed
}

func toAddr(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}

func toPrefix(network *net.IPNet) netip.Prefix {
	if network == nil {
		return netip.Prefix{}
	}
	bits, _ := network.Mask.Size()
	return netip.PrefixFrom(toAddr(network.IP), bits)
}

// primaryAddresses asks which source the kernel would use for somewhere far away. No packet is sent.
func primaryAddresses() []netip.Addr {
	var primary []netip.Addr
	for _, far := range []string{"192.0.2.1", "3fff::1"} {
		if routes, err := netlink.RouteGet(net.ParseIP(far)); err == nil && len(routes) > 0 && toAddr(routes[0].Src).IsGlobalUnicast() {
			primary = append(primary, toAddr(routes[0].Src))
		}
	}
	return primary
}

func isOn(sysctl string) bool { return readsOne("/proc/sys/" + sysctl) }

func readsOne(path string) bool {
	value, err := os.ReadFile(path)
	return err == nil && strings.TrimSpace(string(value)) == "1"
}
