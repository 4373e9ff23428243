package plan

import (
	"maps"
	"slices"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/internal/apt"
	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/spec"
)

// inspectedBridges lists the shared bridges whose frames must pass through iptables:
// for the filter, and for a forward, whose replies would otherwise leave untranslated.
func (p *planner) inspectedBridges() []string {
	return slices.DeleteFunc(slices.Clone(p.shared), func(bridge string) bool {
		_, exists := p.host.Link(bridge)
		coming := p.links.makeBridge != nil && p.links.makeBridge.bridge.Name == bridge
		going := p.links.dropBridge && p.memory.Bridge.Name == bridge
		forwarded := slices.ContainsFunc(p.Forwards, func(f Forward) bool { return f.translates() && f.instance.NICs[0].Parent == bridge })
		return !exists && !coming || going || !p.filters() && !forwarded
	})
}

// planBridgeNetfilter must precede the tables. For the first rule that matches a bridge's port, the kernel
// would load the module by itself, with filtering on for every bridge. At boot such a rule can precede its bridge.
func (p *planner) planBridgeNetfilter(filters, others []*rules.Table) {
	inspects := len(p.inspectedBridges()) > 0
	if slices.ContainsFunc(filters, (*rules.Table).MatchesBridgePorts) {
		p.Filter = append(p.Filter, LoadBridgeNetfilter{})
	}
	needed := inspects || slices.ContainsFunc(slices.Concat(filters, others), (*rules.Table).MatchesBridgePorts)
	if needed && !hasBridgeNetfilter(p.host) {
		p.add(LoadBridgeNetfilter{})
	}
}

func hasBridgeNetfilter(host facts.Facts) bool {
	_, loaded := host.Switches[facts.FilterTagged]
	return loaded
}

// planSwitches filters by each bridge's own switches, so that other bridges stay as they are.
func (p *planner) planSwitches() {
	bridges := p.inspectedBridges()
	wanted := map[facts.Switch]bool{}
	for _, bridge := range bridges {
		for _, name := range facts.FilterSwitches(bridge) {
			wanted[name] = true
		}
	}
	if p.Attachment.Mode == spec.Routed && !p.routing.held && p.probeSource().IsValid() {
		wanted[facts.ForwardIPv4] = true
	}
	// An instance takes a frame tagged with VLAN 0 as untagged, however many such tags it has.
	tags := len(bridges) > 0 && p.filters()
	if tags {
		wanted[facts.FilterTagged] = true
		p.note("On a bridged link, the instances of other hosts look like any neighbour: list those that may connect.")
	}
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		how := ordinary
		if tags && name != facts.ForwardIPv4 {
			how, p.Filter = vital, append(p.Filter, SetSwitch{name, true})
		}
		p.keep(string(name), how, true, func() {
			if !p.host.Switches[name] {
				p.add(SetSwitch{name, true}, SetSwitch{name, false})
			}
		})
		if !p.host.Switches[name] || slices.Contains(p.memory.Originals.Switches, name) {
			p.Memory.Originals.Switches = append(p.Memory.Originals.Switches, name)
		}
	}
	for _, name := range p.memory.Originals.Switches {
		going := p.links.dropBridge && slices.Contains(facts.FilterSwitches(p.memory.Bridge.Name), name)
		// Forwarding is never turned off again: LXD needs it too.
		if !wanted[name] && p.host.Switches[name] && !going && name != facts.ForwardIPv4 {
			p.add(SetSwitch{name, false}, SetSwitch{name, true})
			p.Memory.Originals.Switches = append(p.Memory.Originals.Switches, name)
		}
	}
	p.planTagGuard(tags, bridges)
}

func (p *planner) planTagGuard(wanted bool, bridges []string) {
	guard, undo := p.host.Firewall.TagGuard, guardingTags(p.host.Firewall.TagPorts)
	switch {
	case wanted && guard == facts.TagGuardImpossible:
		p.needs(apt.NFTables)
		p.report(Blocking, spec.Error{Option: spec.FirewallAllowlist, Cause: "filtering a bridge takes the nft command, which is missing", Fix: "install nftables"})
	case wanted:
		var ports []string
		for _, bridge := range bridges {
			ports = append(ports, p.inventory.namedPorts(bridge)...)
		}
		slices.Sort(ports)
		step := guardingTags(slices.Compact(ports))
		p.Filter = append(p.Filter, step)
		if guard == facts.TagGuardAbsent {
			undo = GuardTags{false}
		}
		p.keep("the nftables table bridge hostnet", vital, step, func() {
			if len(Missing([]Step{step}, p.host)) > 0 {
				p.add(step, undo)
			}
		})
	case guard == facts.TagGuardIntact || guard == facts.TagGuardDamaged:
		p.add(GuardTags{false}, undo)
	}
}
