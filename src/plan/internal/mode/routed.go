package mode

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/internal/apt"
	"lxd-hostnet/src/plan/internal/draft"
	"lxd-hostnet/src/plan/internal/step"
	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/spec"
)

func (s *stage) decideRouted() {
	s.draft.NextMemory.Routed = s.request.PreviousMemory.Routed
	wanted := s.Attachment.Mode == spec.Routed
	if !wanted && !s.request.PreviousMemory.Routed {
		return
	}
	if s.topo.Host.Mesh == nil {
		s.RoutesFrozen = true
		return
	}
	if wanted {
		s.Address, s.tunnel = s.ownAddress(), s.routing().tunnel
		s.chooseSubnet()
		s.resolvePeers(s.Address)
		s.checkOwnEntry()
		if problem := s.checkRoutable(); problem != nil {
			// The peers stay known, and so admitted, while their routes stay.
			problem.Option, problem.Entry = spec.ModeOption, string(spec.Routed)
			s.draft.Block(*problem)
			s.RoutesFrozen, s.paths = true, nil
			return
		}
	}
	// Entering and leaving the mode is guarded, and so are routes that the operator adds. Units that come and go are repair.
	newlyListed := !slices.Equal(s.request.Committed.Spec.Peers, s.request.Config.Spec.Peers) && len(without(s.meshEntries(), s.topo.Host.Mesh.Entries)) > 0
	if wanted == s.request.PreviousMemory.Routed && !newlyListed {
		return
	}
	granted := s.askToRelink()
	switch {
	case !granted:
		s.RoutesFrozen = true
	case !wanted:
		s.Links.Routes = Delete
	case s.request.PreviousMemory.Routed:
		s.Links.Routes = Replace
	default:
		s.Links.Routes = Create
	}
}

func (s *stage) checkRoutable() *draft.Issue {
	jujuFan := slices.IndexFunc(s.topo.Host.Links, func(link facts.Link) bool { return link.Kind == facts.Bridge && strings.HasPrefix(link.Name, "fan-") })
	switch {
	case len(s.topo.Members) > 0:
		return &draft.Issue{
			Code:  draft.RoutedCluster,
			Cause: "an LXD cluster's bridge has one subnet for all members",
			Fix:   "use mode=fan or mode=bridge",
		}
	case jujuFan >= 0:
		return &draft.Issue{
			Code:  draft.RoutedJujuFan,
			Cause: fmt.Sprintf("this model puts containers on Juju's own Fan (%s)", s.topo.Host.Links[jujuFan].Name),
			Fix:   "create the model with container-networking-method=local",
		}
	case !s.ownAddress().IsValid():
		return &draft.Issue{
			Code:  draft.RoutedNoAddress,
			Cause: "this host has no IPv4 default route, so its address is unknown",
			Fix:   "list its address in peers",
		}
	case !s.topo.Host.Firewall.HasNFT():
		s.draft.Needs(apt.NFTables)
		return &draft.Issue{Code: draft.NFTMissing, Cause: "it needs the nft command, which is missing", Fix: "install nftables"}
	}
	return nil
}

// RoutedBridge names the bridge that peers route to. It is empty if they route to none.
func (n Network) RoutedBridge() string {
	network, exists := routedNetwork(n.topo)
	if !exists || n.Attachment.Mode != spec.Routed || !rules.CanName(network.Name) {
		return ""
	}
	return network.Name
}

// NeedsForwarding reports whether the host must be a router for its peers.
func (n Network) NeedsForwarding() bool {
	return n.Attachment.Mode == spec.Routed && !n.RoutesFrozen && n.subnetGateway().IsValid()
}

// planRoutes returns the paths that can be probed. Until the exemption is loaded, a probe would be masqueraded, and always get through.
func (s *stage) planRoutes() (toProbe []facts.Path) {
	wanted := s.Attachment.Mode == spec.Routed
	if s.topo.Host.Mesh == nil || s.RoutesFrozen || !wanted && !s.request.PreviousMemory.Routed {
		return s.paths
	}
	s.draft.NextMemory.Routed = wanted
	exemption := s.planExemption()
	routes := s.planTunnelAndRoutes()
	if exemption != draft.Unchanged || routes != draft.Unchanged {
		return nil
	}
	return s.paths
}

func (s *stage) planTunnelAndRoutes() draft.Outcome {
	host, guarded := &s.topo.Host, s.Links.Routes != Leave
	var change draft.Change
	var links []any
	loaded := host.Mesh.Entries
	for _, kind := range tunnelKinds {
		var local netip.Addr // unset, it has the link deleted
		if kind == s.tunnel {
			local = s.Address
		}
		var ofLink draft.Change
		ofLink, loaded = kind.change(host, local, guarded, loaded)
		change.Append(ofLink)
		links = append(links, kind.link(host, local))
	}
	wanted := s.meshEntries()
	add, remove := without(wanted, loaded), without(loaded, wanted)
	if len(add)+len(remove) > 0 {
		change.Add(step.RoutePeers{Add: add, Remove: remove, Guarded: guarded}, step.RoutePeers{Add: remove, Remove: add})
	}
	return s.draft.Ensure(draft.PeerRoutes.Only(), draft.Ordinary, append(links, wanted), change)
}

func without(entries, others []facts.MeshEntry) []facts.MeshEntry {
	skip := make(map[facts.MeshEntry]bool, len(others))
	for _, entry := range others {
		skip[entry] = true
	}
	return slices.DeleteFunc(slices.Clone(entries), func(entry facts.MeshEntry) bool { return skip[entry] })
}

func (s *stage) meshEntries() []facts.MeshEntry {
	var entries []facts.MeshEntry
	if s.tunnel != nil && s.Subnet.IsValid() {
		// An instance's reply to a peer's own address would otherwise leave by the uplink, and be dropped for its source.
		entries = append(entries, facts.MeshEntry{Kind: facts.SourceRule, To: s.Subnet})
	}
	for _, peer := range s.Peers {
		route := facts.MeshEntry{Kind: facts.SubnetRoute, Peer: peer.Address, To: peer.Subnet, Link: peer.Link, Source: s.Address}
		if peer.Tunneled {
			route.Link = s.tunnel.overlay(nil).Link
			entries = append(entries, s.tunnel.entries(peer)...)
		}
		// With no tunnel, a peer beyond a router is reached by that router's static routes.
		if peer.Subnet.IsValid() && route.Link != "" {
			entries = append(entries, route)
		}
	}
	return entries
}

// planExemption comes before the routes, so that no connection to a peer starts out masqueraded.
func (s *stage) planExemption() draft.Outcome {
	want := step.Exempt{From: s.Subnet}
	for _, peer := range s.Peers {
		if s.Subnet.IsValid() {
			want.To = append(want.To, spec.Single(peer.Address))
		}
		if s.Subnet.IsValid() && peer.Subnet.IsValid() {
			want.To = append(want.To, peer.Subnet)
		}
	}
	want.To = spec.Disjoint(want.To)
	// The undo removes it, and repair puts an earlier one back.
	change := draft.ChangeIf(want.Digest() != s.topo.Host.Mesh.Exemption, want, step.Exempt{})
	return s.draft.Ensure(draft.NATExemption.Only(), draft.Ordinary, want.Digest(), change)
}
