// Package facts is the host as data: what was read from it at one moment.
package facts

import (
	"net/netip"
	"slices"

	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/spec"
)

// Need says which of the costly facts to read.
type Need struct {
	LXD    bool
	Detail bool // open connections, and the names of the programs that hold ports
}

// Facts is one reading of the host.
type Facts struct {
	BootID string
	Network
	Firewall  Firewall
	Listeners []Listener
	Ephemeral spec.Ports // the ports that the kernel hands to outgoing sockets
	Flows     []Flow
	LXD       *LXD // nil if it was not asked, or did not answer
	LXDError  error
}

// Firewall is the packet filter.
type Firewall struct {
	Rules rules.Dump
	Sets  []rules.Set // ours only
	// Unusable says why a family's rules can't be read or loaded.
	Unusable map[rules.Family]error
	// DropsTables is whether an unused table can be deleted, which takes nftables.
	DropsTables bool
}

// Listener is a socket on which the host serves.
type Listener struct {
	spec.Listen
	Program string // empty unless Need.Detail asked for it, or LXD is silent
}

// Flow is a connection that the kernel tracks.
type Flow struct {
	Protocol spec.Protocol  `json:"protocol"`
	Client   netip.AddrPort `json:"client"`
	Dialled  netip.AddrPort `json:"dialled"`
	Server   netip.AddrPort `json:"server"` // differs from Dialled under DNAT
	Open     bool           `json:"-"`
}

// Translated reports whether DNAT sent the flow elsewhere.
func (f Flow) Translated() bool { return f.Dialled != f.Server }

// Network is the host's links and addresses.
type Network struct {
	Links []Link
	// Primary is the source address of each family's default route, IPv4 first.
	Primary    []netip.Addr
	Families   []rules.Family // those that the kernel has
	Forwarding map[rules.Family]bool
	// BridgeNetfilter is whether the frames of every bridge pass through iptables.
	BridgeNetfilter bool
}

// LinkKind is a link's driver, as `ip -d link` names it.
type LinkKind string

// The kinds that planning tells apart.
const (
	Bridge LinkKind = "bridge"
)

// Link is a network interface.
type Link struct {
	Name      string
	Kind      LinkKind
	Master    string
	Hairpin   bool           // as a bridge's port
	Addresses []netip.Prefix // the address with its subnet's length; no loopback or link-local ones
}

// Link finds a link by name.
func (n Network) Link(name string) (Link, bool) {
	at := slices.IndexFunc(n.Links, func(l Link) bool { return l.Name == name })
	if at < 0 {
		return Link{}, false
	}
	return n.Links[at], true
}

// Addresses lists the host's addresses, the primary ones first.
func (n Network) Addresses() []netip.Addr {
	addresses := slices.Clone(n.Primary)
	for _, link := range n.Links {
		for _, prefix := range link.Addresses {
			if !slices.Contains(addresses, prefix.Addr()) {
				addresses = append(addresses, prefix.Addr())
			}
		}
	}
	return addresses
}
