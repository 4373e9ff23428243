package plan

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/spec"
	"lxd-hostnet/src/state"
)

// Peer is another host, and the way to it.
type Peer struct {
	state.Peer
	// Link is the one that it is on, if no router is in between.
	Link     string
	Tunneled bool
	// Decided is false while routed-tunnel=auto has no answer for it. It is tunneled meanwhile.
	Decided bool
}

func (p Peer) name() string { return cmp.Or(p.Name, p.Address.String()) }

// ownAddress is the one that peers know this host by.
func (p *planner) ownAddress() netip.Addr {
	candidates := []netip.Addr{p.charm.Mesh.Address}
	for _, peer := range p.config.Spec.Peers {
		candidates = append(candidates, peer.Address) // one list may serve every host
	}
	for _, addr := range append(candidates, p.host.Primary...) {
		if addr.Is4() && slices.Contains(p.inventory.local, addr) {
			return addr
		}
	}
	return netip.Addr{}
}

// poolSubnet is a host's part of the pool where no leader allocates: the end of its address picks it, as in the Fan.
func (p *planner) poolSubnet(host netip.Addr) netip.Prefix {
	pool := p.config.Spec.RoutedPool
	if !pool.IsValid() || !host.Is4() || len(p.charm.Units) > 0 {
		return netip.Prefix{}
	}
	index := binary.BigEndian.Uint32(host.AsSlice()) % (1 << (spec.PoolBits - pool.Bits()))
	first, _ := netip.AddrFromSlice(binary.BigEndian.AppendUint32(nil, binary.BigEndian.Uint32(pool.Addr().AsSlice())+index<<(32-spec.PoolBits)))
	return netip.PrefixFrom(first, spec.PoolBits)
}

// allocatedSubnet is what this host's subnet should be, if anything says so.
func (p *planner) allocatedSubnet(own netip.Addr) netip.Prefix {
	pool := p.config.Spec.RoutedPool
	if at := slices.IndexFunc(p.config.Spec.Peers, func(peer spec.Peer) bool { return peer.Address == own }); pool.IsValid() && at >= 0 && p.config.Spec.Peers[at].Subnet.IsValid() {
		return p.config.Spec.Peers[at].Subnet
	}
	if allocated := p.charm.Mesh.Allocated; pool.Contains(allocated.Addr()) {
		return allocated
	}
	return p.poolSubnet(own)
}

// listedPeers merges the relation's peers with the option's, by address. The relation knows better.
func (p *planner) listedPeers() []state.Peer {
	peers := slices.Clone(p.charm.Mesh.Peers)
	for _, peer := range p.config.Spec.Peers {
		peers = append(peers, state.Peer{Address: peer.Address, Subnet: cmp.Or(peer.Subnet, p.poolSubnet(peer.Address))})
	}
	slices.SortStableFunc(peers, func(a, b state.Peer) int { return a.Address.Compare(b.Address) })
	peers = slices.CompactFunc(peers, func(a, b state.Peer) bool { return a.Address == b.Address })
	return slices.DeleteFunc(peers, func(peer state.Peer) bool { return slices.Contains(p.inventory.local, peer.Address) })
}

// resolvePeers chooses the way to each peer. One whose subnet collides keeps its address, and gets no route.
func (p *planner) resolvePeers(own netip.Addr) {
	for _, listed := range p.listedPeers() {
		peer := Peer{Peer: listed, Link: p.linkTo(listed.Address), Tunneled: p.config.Spec.RoutedTunnel != spec.NoTunnel, Decided: true}
		if p.config.Spec.RoutedTunnel == spec.AutoTunnel && peer.Link != "" {
			p.decidePath(&peer)
		}
		p.Peers = append(p.Peers, peer)
	}
	p.withdrawCollisions(own)
}

// linkTo finds the link whose own network holds addr.
func (p *planner) linkTo(addr netip.Addr) string {
	for _, route := range p.host.Mesh.Routes {
		if !route.Gateway.IsValid() && route.To.Bits() > 0 && route.To.Contains(addr) {
			return route.Link
		}
	}
	return ""
}

// decidePath keeps an answer for good: a provider that drops foreign sources may also punish them.
func (p *planner) decidePath(peer *Peer) {
	direct, decided := p.memory.Direct[peer.Address]
	if !decided {
		direct, decided = p.host.Mesh.Direct[peer.Address]
	}
	from := p.probeSource()
	if !decided && !p.Subnet.IsValid() {
		// With no subnet to probe from, we keep to the tunnel, which works on any link.
		return
	}
	if peer.Tunneled, peer.Decided = !direct, decided; decided {
		if p.Memory.Direct == nil {
			p.Memory.Direct = map[netip.Addr]bool{}
		}
		p.Memory.Direct[peer.Address] = direct
	} else if from.IsValid() {
		p.Paths = append(p.Paths, facts.Path{From: from, Peer: peer.Address, Link: peer.Link})
	}
}

func (p *planner) probeSource() netip.Addr {
	if at := slices.IndexFunc(p.inventory.local, p.Subnet.Contains); at >= 0 {
		return p.inventory.local[at]
	}
	return netip.Addr{}
}

// withdrawCollisions sweeps the subnets in order, so that it takes no pass over all peers for each.
func (p *planner) withdrawCollisions(own netip.Addr) {
	self := &Peer{Peer: state.Peer{Name: "this host", Address: own, Subnet: p.Subnet}}
	hosts := []*Peer{self}
	addresses := []netip.Addr{own}
	for i := range p.Peers {
		hosts, addresses = append(hosts, &p.Peers[i]), append(addresses, p.Peers[i].Address)
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	hosts = slices.DeleteFunc(hosts, func(host *Peer) bool { return !host.Subnet.IsValid() })
	slices.SortStableFunc(hosts, func(a, b *Peer) int {
		return cmp.Or(a.Subnet.Addr().Compare(b.Subnet.Addr()), a.Subnet.Bits()-b.Subnet.Bits())
	})

	var colliding []*Peer
	var widest *Peer
	for _, host := range hosts {
		if widest != nil && widest.Subnet.Overlaps(host.Subnet) {
			colliding = append(colliding, widest, host)
			p.report(Blocking, spec.Error{
				Option: spec.Peers, Cause: fmt.Sprintf("%s (%s) has the subnet %s, and %s (%s) has %s", widest.name(), widest.Address, widest.Subnet, host.name(), host.Address, host.Subnet),
				Fix: "give one of them another: set routed-pool while its bridge has no instances, or `lxc network set lxdbr0 ipv4.address=…`, which renumbers them",
			})
			continue
		}
		widest = host
		at, _ := slices.BinarySearchFunc(addresses, host.Subnet.Addr(), netip.Addr.Compare)
		if at < len(addresses) && host.Subnet.Contains(addresses[at]) {
			colliding = append(colliding, host)
			p.report(Blocking, spec.Error{Option: spec.Peers, Cause: fmt.Sprintf("the subnet %s of %s holds the host %s", host.Subnet, host.name(), addresses[at]), Fix: "choose a free range"})
		} else if host != self && !p.checkFree(spec.Peers, host.Subnet, host.name(), "") {
			colliding = append(colliding, host)
		}
	}
	// A newcomer must not take away the routes of a host that works.
	for _, host := range colliding {
		routed := func(entry facts.MeshEntry) bool {
			return entry.Kind == facts.SubnetRoute && entry.Peer == host.Address && entry.To == host.Subnet
		}
		if host.Subnet.Overlaps(p.Subnet) || !slices.ContainsFunc(p.host.Mesh.Entries, routed) {
			host.Subnet = netip.Prefix{}
		}
	}
}

// checkFree compares a subnet with the host's routes, other than those of one link. Inside a broad summary route, it only warns.
func (p *planner) checkFree(option spec.Name, subnet netip.Prefix, whose, exceptLink string) bool {
	for _, route := range p.host.Mesh.Routes {
		if route.To.Bits() == 0 || route.Link == exceptLink || !route.To.Overlaps(subnet) {
			continue
		}
		cause := fmt.Sprintf("the subnet %s of %s overlaps the route to %s on %s", subnet, whose, route.To, route.Link)
		if !route.Gateway.IsValid() || route.To.Bits() >= subnet.Bits() {
			p.report(Blocking, spec.Error{Option: option, Cause: cause, Fix: "choose a free range, or remove that route"})
			return false
		}
		p.report(Warning, spec.Error{Option: option, Cause: cause, Fix: "machines there with those addresses can't be reached from this host"})
	}
	return true
}

// trusted lists the sources that always pass: cluster members, peers, and their instances.
// Instances behind a tunnel are known by it instead.
func (p *planner) trusted() []netip.Prefix {
	var sources []netip.Prefix
	for _, member := range p.inventory.Members {
		for _, addr := range append([]netip.Addr{member.Address}, member.Note.Addresses...) {
			if !member.Self && addr.IsValid() {
				sources = append(sources, spec.Single(addr))
			}
		}
	}
	for _, peer := range p.charm.Mesh.Peers {
		sources = append(sources, spec.Single(peer.Address))
	}
	for _, peer := range p.Peers {
		sources = append(sources, spec.Single(peer.Address))
		// Each side chooses its own way to send, so on one link, under auto, either may be used.
		if tunnel := p.config.Spec.RoutedTunnel; peer.Subnet.IsValid() && (tunnel == spec.NoTunnel || tunnel == spec.AutoTunnel && peer.Link != "") {
			sources = append(sources, peer.Subnet)
		}
	}
	return sources
}

// checkOwnEntry catches a list that serves every host, and has the others route the wrong subnet to this one.
func (p *planner) checkOwnEntry() {
	for _, peer := range p.config.Spec.Peers {
		if told := cmp.Or(peer.Subnet, p.poolSubnet(peer.Address)); peer.Address == p.Address && told.IsValid() && p.Subnet.IsValid() && told != p.Subnet {
			p.report(Warning, spec.Error{
				Option: spec.Peers, Entry: peer.String(), Cause: fmt.Sprintf("peers would route %s to this host, whose instances are in %s", told, p.Subnet),
				Fix: fmt.Sprintf("write %s=%s, on every host", peer.Address, p.Subnet),
			})
		}
	}
}
