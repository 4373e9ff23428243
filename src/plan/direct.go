package plan

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/spec"
)

// targetGroup is the lines with sources of their own that lead to the same ports of one instance. Any of them admits.
type targetGroup struct {
	restriction
	target   spec.Ref
	instance facts.Instance // zero if there is none
}

// groupByTarget keeps the order of the lines. However many share a port, they cost a packet one lookup.
func groupByTarget(lines []Forward) []targetGroup {
	type key struct {
		target   spec.Ref
		protocol spec.Protocol
		ports    spec.Ports
	}
	var groups []targetGroup
	var lists [][]spec.Sources
	index := map[key]int{}
	for _, line := range lines {
		// A line that was withdrawn may still close its port, but opens nothing.
		if line.From.IsZero() || line.Withdrawn && !line.From.Restricted() {
			continue
		}
		k := key{cmp.Or(line.instance.Ref, line.Target), line.Listen.Protocol, line.TargetPorts}
		if _, seen := index[k]; !seen {
			index[k], lists = len(groups), append(lists, nil)
			groups = append(groups, targetGroup{restriction{protocol: k.protocol, ports: k.ports}, k.target, line.instance})
		}
		lists[index[k]] = append(lists[index[k]], line.From)
	}
	for i := range groups {
		groups[i].sources = spec.Union(lists[i]...)
	}
	return groups
}

// addressesOf lists an instance's believed addresses in this family.
func (f firewall) addressesOf(instance facts.Instance) []netip.Addr {
	return slices.DeleteFunc(f.AddressesOf(instance), func(addr netip.Addr) bool { return !f.family.Has(addr) })
}

// directLeaves applies each line's own sources to its target's port. Where lines share a port, any of them admits.
func (f firewall) directLeaves() []rules.Leaf {
	var leaves []rules.Leaf
	var restrictions []restriction
	for _, group := range groupByTarget(f.Forwards) {
		leaf := rules.Leaf{Protocol: group.protocol, Ports: group.ports}
		for _, addr := range f.addressesOf(group.instance) {
			match := rules.Text(rules.ToAddress(addr), rules.ToPorts(group.protocol, group.ports))
			leaf.Rules = append(leaf.Rules, f.admit(match, group.sources)...)
			leaf.Last = append(leaf.Last, f.refuse(match, group.sources)...)
		}
		leaves, restrictions = append(leaves, leaf), append(restrictions, group.restriction)
	}
	for _, instance := range f.inventory.Instances {
		restrictions = append(restrictions, f.inherited[instance.Ref]...)
		for _, r := range f.inherited[instance.Ref] {
			for _, addr := range f.addressesOf(instance) {
				leaves = append(leaves, f.dropOthers(r, rules.ToAddress(addr), ""))
			}
		}
	}
	for _, name := range slices.SortedFunc(maps.Keys(f.restricted), spec.Ref.Compare) {
		restrictions = append(restrictions, f.restricted[name]...) // a named controller has no lines while it is away
	}
	return append(leaves, f.unknownAddressLeaves(restrictions)...)
}

// unknownAddressLeaves holds an address that we have not seen yet to every restriction on its port.
// It may be the next one of any target: at boot, all are such.
func (f firewall) unknownAddressLeaves(restrictions []restriction) []rules.Leaf {
	var known []netip.Prefix
	for addr := range f.inventory.owners {
		known = append(known, spec.Single(addr))
	}
	var merged []restriction
	index := map[spec.Listen]int{}
	for _, r := range restrictions {
		port := spec.Listen{Protocol: r.protocol, Ports: r.ports}
		if at, seen := index[port]; seen {
			merged[at].sources = merged[at].sources.Intersect(r.sources)
		} else if r.sources.Restricted() {
			index[port], merged = len(merged), append(merged, r)
		}
	}
	var leaves []rules.Leaf
	for _, r := range merged {
		leaves = append(leaves, f.dropOthers(r, "", f.except(known, "dst")))
	}
	return leaves
}

// dropOthers drops the sources that a restriction lacks, and leaves its own to the rules that follow.
func (f firewall) dropOthers(r restriction, toAddress, toSet string) rules.Leaf {
	rule := rules.Text(toAddress, rules.ToPorts(r.protocol, r.ports), f.except(r.sources.Prefixes(), "src"), toSet, "-j DROP")
	return rules.Leaf{Protocol: r.protocol, Ports: r.ports, Last: []string{rule}}
}
