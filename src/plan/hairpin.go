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
		if forward.translates() && (p.host.BridgeNetfilter || slices.Contains(p.shared, forward.instance.NICs[0].Parent)) {
			wanted[forward.instance.NICs[0].Port] = true
		}
	}
	for _, port := range p.host.Links {
		ours := slices.Contains(p.memory.Originals.Hairpins, port.Name)
		if master, _ := p.host.Link(port.Master); master.Kind != facts.Bridge {
			continue
		}
		if wanted[port.Name] {
			p.keep("hairpin mode on "+port.Name, ordinary, true, func() {
				if !port.Hairpin {
					p.add(SetHairpin{port.Name, true}, SetHairpin{port.Name, false})
				}
			})
		} else if port.Hairpin && ours {
			p.add(SetHairpin{port.Name, false}, SetHairpin{port.Name, true})
		}
		if wanted[port.Name] && !port.Hairpin || port.Hairpin && ours {
			p.Memory.Originals.Hairpins = append(p.Memory.Originals.Hairpins, port.Name)
		}
	}
}
