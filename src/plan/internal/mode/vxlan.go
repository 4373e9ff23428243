package mode

import (
	"net/netip"
	"slices"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/plan/internal/draft"
	"lxd-hostnet/src/plan/internal/step"
	"lxd-hostnet/src/spec"
)

// vxlan is one link for all peers, with a forwarding entry and a neighbour entry for each.
type vxlan struct{}

func (vxlan) overlay(peers []netip.Prefix) Overlay {
	return Overlay{Link: spec.TunnelLink, Port: spec.TunnelPort, Overhead: spec.VXLANOverhead, Senders: peers}
}

func (vxlan) entries(peer Peer) []facts.MeshEntry {
	var entries []facts.MeshEntry
	for _, kind := range []facts.EntryKind{facts.TunnelEndpoint, facts.TunnelNeighbour, facts.HostRoute} {
		entries = append(entries, facts.MeshEntry{Kind: kind, Peer: peer.Address, Link: spec.TunnelLink})
	}
	return entries
}

func (v vxlan) change(host *facts.Facts, local netip.Addr, guarded bool, loaded []facts.MeshEntry) (draft.Change, []facts.MeshEntry) {
	var change draft.Change
	have, want := host.Mesh, v.setTunnel(host, local)
	switch {
	case local != have.Tunnel || !local.IsValid() && have.TunnelExists:
		want.Guarded = guarded
		change.Add(want, step.SetTunnel{Local: have.Tunnel, MTU: v.mtu(host, have.Tunnel)}, step.RoutePeers{Add: have.Entries})
		goesWithLink := func(entry facts.MeshEntry) bool { return entry.Link == spec.TunnelLink }
		return change, slices.DeleteFunc(slices.Clone(loaded), goesWithLink)
	case local.IsValid() && want.MTU != have.TunnelMTU:
		change.Add(step.SetTunnelMTU{MTU: want.MTU}, step.SetTunnelMTU{MTU: have.TunnelMTU})
	}
	return change, loaded
}

func (v vxlan) link(host *facts.Facts, local netip.Addr) step.Step { return v.setTunnel(host, local) }

func (v vxlan) setTunnel(host *facts.Facts, local netip.Addr) step.SetTunnel {
	if !local.IsValid() {
		return step.SetTunnel{}
	}
	return step.SetTunnel{Local: local, MTU: v.mtu(host, local)}
}

func (v vxlan) mtu(host *facts.Facts, local netip.Addr) int {
	return uplinkMTU(host, local) - v.overlay(nil).Overhead
}
