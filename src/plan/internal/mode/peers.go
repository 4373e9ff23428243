package mode

import (
	"cmp"
	"net/netip"
	"slices"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/spec"
	"lxd-hostnet/src/state"
)

// Peer is another host, and the route to it.
type Peer struct {
	state.Peer
	// Link is the one that it is on, if no router is in between.
	Link     string
	Tunneled bool
	// Decided is false while routed-tunnel=auto has no answer for it. It is tunneled meanwhile.
	Decided bool
}

// NameOf is what messages call a peer.
func NameOf(peer Peer) string { return cmp.Or(peer.Name, peer.Address.String()) }

// ownAddress is the one that peers know this host by.
func (s *stage) ownAddress() netip.Addr {
	candidates := []netip.Addr{s.request.Charm.Mesh.Address}
	for _, peer := range s.request.Config.Spec.Peers {
		candidates = append(candidates, peer.Address) // one list may serve every host
	}
	for _, addr := range append(candidates, s.topo.Host.Primary...) {
		if addr.Is4() && s.topo.IsLocal(addr) {
			return addr
		}
	}
	return netip.Addr{}
}

// listedPeers merges the relation's peers with the option's, by address. The relation knows better.
func (s *stage) listedPeers() []state.Peer {
	peers := slices.Clone(s.request.Charm.Mesh.Peers)
	for _, peer := range s.request.Config.Spec.Peers {
		peers = append(peers, state.Peer{Address: peer.Address, Subnet: cmp.Or(peer.Subnet, s.poolSubnet(peer.Address))})
	}
	slices.SortStableFunc(peers, func(a, b state.Peer) int { return a.Address.Compare(b.Address) })
	peers = slices.CompactFunc(peers, func(a, b state.Peer) bool { return a.Address == b.Address })
	return slices.DeleteFunc(peers, func(peer state.Peer) bool { return s.topo.IsLocal(peer.Address) })
}

// resolvePeers chooses the route to each peer. One whose subnet collides keeps its address, and gets no route.
func (s *stage) resolvePeers(own netip.Addr) {
	for _, listed := range s.listedPeers() {
		peer := Peer{Peer: listed, Link: s.linkTo(listed.Address), Tunneled: s.tunnel != nil, Decided: true}
		if s.routing().direct == whereProbed && peer.Link != "" {
			s.decidePath(&peer)
		}
		s.Peers = append(s.Peers, peer)
	}
	s.withdrawCollisions(own)
}

// linkTo finds the link whose own network holds addr.
func (s *stage) linkTo(addr netip.Addr) string {
	for _, route := range s.topo.Host.Mesh.Routes {
		if !route.Gateway.IsValid() && route.To.Bits() > 0 && route.To.Contains(addr) {
			return route.Link
		}
	}
	return ""
}

// decidePath keeps an answer for good: a provider that drops foreign sources may also punish them.
func (s *stage) decidePath(peer *Peer) {
	direct, decided := s.request.PreviousMemory.Direct[peer.Address]
	if !decided {
		direct, decided = s.topo.Host.Mesh.Direct[peer.Address]
	}
	from := s.subnetGateway()
	if !decided && !s.Subnet.IsValid() {
		// With no subnet to probe from, we keep to the tunnel, which works on any link.
		return
	}
	peer.Tunneled, peer.Decided = !direct, decided
	if decided {
		if s.draft.NextMemory.Direct == nil {
			s.draft.NextMemory.Direct = map[netip.Addr]bool{}
		}
		s.draft.NextMemory.Direct[peer.Address] = direct
	} else if from.IsValid() {
		s.paths = append(s.paths, facts.Path{From: from, Peer: peer.Address, Link: peer.Link})
	}
}

// trusted lists the sources that always pass: cluster members, peers, and their instances.
// Instances behind a tunnel are known by it instead.
func (s *stage) trusted() []netip.Prefix {
	var sources []netip.Prefix
	for _, member := range s.topo.Members {
		for _, addr := range append([]netip.Addr{member.Address}, member.Note.Addresses...) {
			if !member.Self && addr.IsValid() {
				sources = append(sources, spec.Single(addr))
			}
		}
	}
	for _, peer := range s.request.Charm.Mesh.Peers {
		sources = append(sources, spec.Single(peer.Address))
	}
	for _, peer := range s.Peers {
		sources = append(sources, spec.Single(peer.Address))
		// Each side chooses its own route, so on one link, under auto, either may be used.
		direct := s.routing().direct
		if peer.Subnet.IsValid() && (direct == always || direct == whereProbed && peer.Link != "") {
			sources = append(sources, peer.Subnet)
		}
	}
	return sources
}
