package plan

import (
	"slices"

	"lxd-hostnet/src/facts"
)

// planHairpins lets a target reach its own forwards. Where bridged frames pass through
// iptables, DNAT sends its packet back out of the port that it came in by, which a bridge refuses by default.
func (p *planner) planHairpins() {
	wanted := map[string]bool{}
	for _, forward := range p.Forwards {
		if len(forward.Translations) > 0 && (p.host.BridgeNetfilter || slices.Contains(p.shared, forward.instance.NICs[0].Parent)) {
			wanted[forward.instance.NICs[0].Port] = true
		}
	}
	for _, port := range p.host.Links {
		ours := slices.Contains(p.memory.Originals.Hairpins, port.Name)
		if master, _ := p.host.Link(port.Master); master.Kind != facts.Bridge {
			continue
		}
		switch {
		case wanted[port.Name] && !port.Hairpin:
			p.add(SetHairpin{port.Name, true}, SetHairpin{port.Name, false})
		case !port.Hairpin || !ours:
			continue
		case !wanted[port.Name]:
			p.add(SetHairpin{port.Name, false}, SetHairpin{port.Name, true})
		}
		p.Memory.Originals.Hairpins = append(p.Memory.Originals.Hairpins, port.Name)
	}
}
