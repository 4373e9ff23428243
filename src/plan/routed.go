package plan

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/internal/apt"
	"lxd-hostnet/src/spec"
)

const addressKey = "ipv4.address"

// routing is what routed mode needs, decided before any step is planned.
type routing struct {
	tunnel    bool
	readdress Step
	// held means that the mode can't be judged now, so its routes stay as they are.
	held bool
}

func (p *planner) decideRouted() {
	p.Memory.Routed = p.memory.Routed
	wanted := p.Attachment.Mode == spec.Routed
	if !wanted && !p.memory.Routed {
		return
	}
	if p.host.Mesh == nil {
		p.routing.held = true
		return
	}
	if wanted {
		p.Address, p.routing.tunnel = p.ownAddress(), p.config.Spec.RoutedTunnel != spec.NoTunnel
		p.chooseSubnet()
		p.resolvePeers(p.Address)
		p.checkOwnEntry()
		if problem := p.checkRoutable(); problem != nil {
			// The peers stay known, and so admitted, while their routes stay.
			problem.Option, problem.Entry = spec.ModeOption, string(spec.Routed)
			p.report(Blocking, *problem)
			p.routing.held, p.Paths = true, nil
			return
		}
	}
	// Entering and leaving the mode is guarded, and so are routes that the operator adds. Units that come and go are repair.
	newlyListed := !slices.Equal(p.committed.Spec.Peers, p.config.Spec.Peers) && len(without(p.meshEntries(), p.host.Mesh.Entries)) > 0
	if wanted != p.memory.Routed || newlyListed {
		p.links.reroute = p.mayRelink()
		p.routing.held = !p.links.reroute
	}
}

func (p *planner) checkRoutable() *spec.Error {
	jujuFan := slices.IndexFunc(p.host.Links, func(link facts.Link) bool { return link.Kind == facts.Bridge && strings.HasPrefix(link.Name, "fan-") })
	switch {
	case len(p.inventory.Members) > 0:
		return &spec.Error{Cause: "an LXD cluster's bridge has one subnet for all members", Fix: "use mode=fan or mode=bridge"}
	case jujuFan >= 0:
		return &spec.Error{
			Cause: fmt.Sprintf("this model puts containers on Juju's own Fan (%s)", p.host.Links[jujuFan].Name),
			Fix:   "create the model with container-networking-method=local",
		}
	case !p.ownAddress().IsValid():
		return &spec.Error{Cause: "this host has no IPv4 default route, so its address is unknown", Fix: "list its address in peers"}
	case !p.host.Firewall.HasNFT():
		p.needs(apt.NFTables)
		return &spec.Error{Cause: "it takes the nft command, which is missing", Fix: "install nftables"}
	}
	return nil
}

// routedNetwork is the bridge whose subnet peers route to: lxdbr0, where Juju puts containers, or else the first with IPv4.
func (p *planner) routedNetwork() (network facts.LXDNetwork, found bool) {
	for _, candidate := range p.inventory.Networks {
		if candidate.Address.IsValid() && !candidate.External && (!found || candidate.Name == "lxdbr0") {
			network, found = candidate, true
		}
	}
	return network, found
}

// chooseSubnet re-addresses only a bridge that no instance uses.
func (p *planner) chooseSubnet() {
	network, exists := p.routedNetwork()
	allocated, pool := p.allocatedSubnet(p.Address), p.config.Spec.RoutedPool
	bridge, _ := p.host.Link(network.Name)
	live := slices.IndexFunc(bridge.Addresses, func(a netip.Prefix) bool { return a.Addr().Is4() })
	switch p.Subnet = network.Address.Masked(); {
	case pool.IsValid() && network.Edit != nil && len(network.Users) == 0 && live >= 0 && bridge.Addresses[live] != network.Address && p.host.LXD != nil:
		// An edit that meets the network's creation changes only LXD's database. The next plan makes it again.
		p.routing.readdress = EditNetwork{network.Name, map[string]string{addressKey: bridge.Addresses[live].String()}, network.Edit}
	case !pool.IsValid() || p.Subnet == allocated:
	case len(network.Users) > 0:
		if !pool.Contains(p.Subnet.Addr()) {
			p.note("%s has instances, so it keeps %s instead of a part of routed-pool.", network.Name, p.Subnet)
		}
	case !allocated.IsValid():
		p.Subnet = netip.Prefix{} // until the leader allocates; its present one may collide
	case !p.checkFree(spec.RoutedPool, allocated, "this host", network.Name):
		p.Subnet = netip.Prefix{}
	default:
		// Published ahead of the bridge, since no hook runs when Juju creates that.
		if p.Subnet = allocated; exists && !network.Unfinished && p.host.LXD != nil {
			edit := cmp.Or(network.Edit, &facts.NetworkEdit{Original: map[string]string{addressKey: network.Address.String()}})
			gateway := netip.PrefixFrom(allocated.Addr().Next(), allocated.Bits())
			p.routing.readdress = EditNetwork{network.Name, map[string]string{addressKey: gateway.String()}, edit}
		}
	}
}

// planNetworkAddress re-addresses the bridge for the pool, or gives it back if no instance would be renumbered.
func (p *planner) planNetworkAddress() {
	for _, network := range p.inventory.Networks {
		back := EditNetwork{network.Name, map[string]string{addressKey: network.Address.String()}, network.Edit}
		chosen, _ := p.routedNetwork()
		pooled := p.Attachment.Mode == spec.Routed && p.config.Spec.RoutedPool.IsValid() && chosen.Name == network.Name
		switch edit, is := p.routing.readdress.(EditNetwork); {
		case p.host.LXD == nil || p.routing.held || network.IsFan():
		case pooled && !network.Unfinished:
			p.keep("the address of "+network.Name, ordinary, p.Subnet, func() {
				if is {
					p.add(edit, back)
				}
			})
		case is && edit.Name == network.Name:
			p.add(edit, back)
		case network.Edit != nil && !pooled && len(network.Users) == 0:
			p.add(EditNetwork{Name: network.Name, Keys: network.Edit.Original}, back)
		case network.Edit != nil && !pooled:
			p.add(EditNetwork{Name: network.Name}, back)
			p.note("%s has instances, so it keeps %s.", network.Name, network.Address.Masked())
		}
	}
}

func (p *planner) planRoutes() {
	have := p.host.Mesh
	if have == nil || p.routing.held || p.Attachment.Mode != spec.Routed && !p.memory.Routed {
		return
	}
	p.Memory.Routed = p.Attachment.Mode == spec.Routed
	guarded, planned := p.links.reroute, len(p.Steps)+len(p.Held)
	defer func() {
		if len(p.Steps)+len(p.Held) > planned {
			p.Paths = nil // until the exemption is loaded, a probe would be masqueraded, and always get through
		}
	}()
	p.planExemption()

	loaded, tunnel, wanted := have.Entries, p.wantedTunnel(), p.meshEntries()
	p.keep("the tunnel and routes to peers", ordinary, []any{tunnel, wanted}, func() {
		if tunnel.Local != have.Tunnel || !tunnel.Local.IsValid() && have.TunnelExists {
			tunnel.Guarded = guarded
			p.add(tunnel, SetTunnel{Local: have.Tunnel, MTU: p.tunnelMTU(have.Tunnel)}, RoutePeers{Add: have.Entries})
			loaded = slices.DeleteFunc(slices.Clone(loaded), inTunnel) // they go with the old link
		} else if tunnel.Local.IsValid() && tunnel.MTU != have.TunnelMTU {
			p.add(SetTunnelMTU{tunnel.MTU}, SetTunnelMTU{have.TunnelMTU})
		}
		if step := (RoutePeers{without(wanted, loaded), without(loaded, wanted), guarded}); len(step.Add)+len(step.Remove) > 0 {
			p.add(step, RoutePeers{Add: step.Remove, Remove: step.Add})
		}
	})
}

func inTunnel(entry facts.MeshEntry) bool { return entry.Link == spec.TunnelLink }

func without(entries, others []facts.MeshEntry) []facts.MeshEntry {
	skip := make(map[facts.MeshEntry]bool, len(others))
	for _, entry := range others {
		skip[entry] = true
	}
	return slices.DeleteFunc(slices.Clone(entries), func(entry facts.MeshEntry) bool { return skip[entry] })
}

func (p *planner) wantedTunnel() SetTunnel {
	if !p.routing.tunnel {
		return SetTunnel{}
	}
	return SetTunnel{Local: p.Address, MTU: p.tunnelMTU(p.Address)}
}

func (p *planner) tunnelMTU(local netip.Addr) int {
	link, _ := p.host.LinkWith(local)
	return cmp.Or(link.MTU, 1500) - spec.VXLANOverhead
}

func (p *planner) meshEntries() []facts.MeshEntry {
	var entries []facts.MeshEntry
	if p.routing.tunnel && p.Subnet.IsValid() {
		// An instance's reply to a peer's own address would otherwise leave by the uplink, and be dropped for its source.
		entries = append(entries, facts.MeshEntry{Kind: facts.SourceRule, To: p.Subnet})
	}
	for _, peer := range p.Peers {
		route := facts.MeshEntry{Kind: facts.SubnetRoute, Peer: peer.Address, To: peer.Subnet, Link: peer.Link, Source: p.Address}
		if peer.Tunneled {
			route.Link = spec.TunnelLink
			for _, kind := range []facts.EntryKind{facts.TunnelEndpoint, facts.TunnelNeighbour, facts.HostRoute} {
				entries = append(entries, facts.MeshEntry{Kind: kind, Peer: peer.Address, Link: spec.TunnelLink})
			}
		}
		// With no tunnel, a peer beyond a router is reached by that router's static routes.
		if peer.Subnet.IsValid() && route.Link != "" {
			entries = append(entries, route)
		}
	}
	return entries
}

// planExemption comes before the routes, so that no connection to a peer starts out masqueraded.
func (p *planner) planExemption() {
	want := Exempt{From: p.Subnet}
	for _, peer := range p.Peers {
		if p.Subnet.IsValid() {
			want.To = append(want.To, spec.Single(peer.Address))
		}
		if p.Subnet.IsValid() && peer.Subnet.IsValid() {
			want.To = append(want.To, peer.Subnet)
		}
	}
	want.To = spec.Disjoint(want.To)
	p.keep("the nftables table ip hostnet", ordinary, want.Digest(), func() {
		if want.Digest() != p.host.Mesh.Exemption {
			p.add(want, Exempt{}) // repair puts an earlier one back
		}
	})
}
