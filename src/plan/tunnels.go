package plan

import (
	"net/netip"
	"slices"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/spec"
)

var filterTunnels = rules.Host.Chain("TUNNELS")

// tunnelPorts lists the UDP ports of the tunnels that must accept only other hosts of ours.
func (f firewall) tunnelPorts() []uint16 {
	const fanPort = 8472
	var ports []uint16
	if f.routing.tunnel || f.routing.held && f.memory.Routed {
		ports = append(ports, spec.TunnelPort)
	}
	// Whoever can send into the Fan is inside the filter. Only in a cluster do we know all who should.
	_, fan := f.fanNetwork()
	known := len(f.inventory.Members) > 0 && !slices.ContainsFunc(f.inventory.Members, func(m facts.Member) bool { return !m.Self && m.Note.IsZero() && !f.inUnderlay(m.Address) })
	if fan && known && f.filters() {
		ports = append(ports, fanPort)
	}
	return ports
}

func (p *planner) inUnderlay(addr netip.Addr) bool {
	network, _ := p.fanNetwork()
	return network.Fan.Underlay.Contains(addr)
}

func (f firewall) guardTunnels(table *rules.Table) {
	if f.family != rules.IPv4 {
		return
	}
	for _, port := range f.tunnelPorts() {
		if len(table.Chains[filterTunnels]) == 0 {
			table.Hook("INPUT", filterTunnels)
			table.Add(filterTunnels, replies)
		}
		table.Add(filterTunnels, rules.ToPorts(spec.UDP, spec.Port(port)), f.except(f.trustedSources, "src"), "-j DROP")
	}
}
