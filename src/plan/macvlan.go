package plan

import (
	"net/netip"
	"slices"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/spec"
)

// planMacvlanPath keeps the host's way to its macvlan instances. The kernel passes no frame between
// a NIC and its macvlan links, so the host needs one of its own. It is in no file: we make it again at each boot.
func (p *planner) planMacvlanPath() {
	parent, parentExists := p.host.Link(p.Memory.Macvlan)
	if !parentExists {
		return
	}
	have := p.host.Peers
	if p.links.makeMacvlan {
		have = facts.MacvlanPeers{}
	} else {
		p.keep("the link "+spec.MacvlanLink, ordinary, parent.Name, func() {
			if link, exists := p.host.Link(spec.MacvlanLink); !exists || link.Down || link.Parent != parent.Name {
				p.add(SetMacvlan{Parent: parent.Name, Restores: true})
			}
		})
	}

	var want facts.MacvlanPeers
	for _, instance := range p.inventory.Instances {
		for _, nic := range instance.NICs {
			if nic.Type == facts.Macvlan && nic.Parent == parent.Name {
				want.Instances = append(want.Instances, p.inventory.addresses(instance.Ref, nic)...)
			}
		}
	}
	// An instance that claims the gateway's address must not get the host's traffic.
	want.Instances = slices.DeleteFunc(want.Instances, func(addr netip.Addr) bool { return slices.Contains(p.host.Gateways, addr) })
	for _, prefix := range parent.Addresses {
		if prefix.Addr().Is6() {
			want.HostIPv6 = append(want.HostIPv6, prefix.Addr())
		}
	}
	slices.SortFunc(want.Instances, netip.Addr.Compare)
	slices.SortFunc(want.HostIPv6, netip.Addr.Compare)
	linkWaits := slices.ContainsFunc(p.Held, func(step Step) bool { _, is := step.(SetMacvlan); return is })
	if linkWaits {
		return
	}
	p.keep("the routes on "+spec.MacvlanLink, ordinary, want, func() {
		if !slices.Equal(want.Instances, have.Instances) || !slices.Equal(want.HostIPv6, have.HostIPv6) {
			p.add(RouteMacvlan{want})
		}
	})
}
