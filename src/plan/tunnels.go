package plan

import (
	"net/netip"
	"slices"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/spec"
)

var filterTunnels = rules.Host.Chain("TUNNELS")

const fanPort = 8472

// fanSenders lists who may send into the Fan, which puts them inside the filter.
// Where we don't know each host's address in the underlay, that is all of the underlay.
func (f firewall) fanSenders(underlay netip.Prefix) []netip.Prefix {
	unknown := func(m facts.Member) bool { return !m.Self && m.Note.IsZero() && !underlay.Contains(m.Address) }
	if len(f.inventory.Members) == 0 || slices.ContainsFunc(f.inventory.Members, unknown) {
		return append([]netip.Prefix{underlay}, f.trustedSources...)
	}
	return f.trustedSources
}

// guardTunnels has each tunnel accept only other hosts of ours.
func (f firewall) guardTunnels(table *rules.Table) {
	guard := func(port uint16, senders []netip.Prefix) {
		if len(table.Chains[filterTunnels]) == 0 {
			table.Hook("INPUT", filterTunnels)
			table.Add(filterTunnels, replies)
		}
		table.Add(filterTunnels, rules.ToPorts(spec.UDP, spec.Port(port)), f.except(senders, "src"), "-j DROP")
	}
	if f.family != rules.IPv4 {
		return
	}
	if f.routing.tunnel || f.routing.held && f.memory.Routed {
		guard(spec.TunnelPort, f.trustedSources)
	}
	if network, exists := f.fanNetwork(); exists && !network.IPIP && network.Fan.Underlay.IsValid() && f.filters() {
		guard(fanPort, f.fanSenders(network.Fan.Underlay))
	}
}
