package plan

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/spec"
)

// firewall is the rules and sets of one family, as they are built.
type firewall struct {
	*planner
	family rules.Family
	sets   map[string]rules.Set // those that a rule names
	// known spares hashing a long list again for each rule that names it.
	known map[*netip.Prefix]rules.Set
}

// match returns the match for packets whose src or dst is among prefixes. It is false if none can be.
func (f firewall) match(prefixes []netip.Prefix, side string) (string, bool) {
	if len(prefixes) == 0 {
		return "", false
	}
	set, ok := f.known[&prefixes[0]]
	if !ok {
		set = rules.NewSet(f.family, prefixes)
		if len(f.trustedSources) > 0 && &prefixes[0] == &f.trustedSources[0] {
			// Hosts come and go one by one. Under a lasting name, each changes only its own entries, and no rule.
			set.Name = rules.SetPrefix + string(f.family[2:]) + "-hosts"
		}
		f.known[&prefixes[0]] = set
	}
	if len(set.Members) == 0 {
		return "", false
	}
	f.sets[set.Name] = set
	return fmt.Sprintf("-m set --match-set %s %s", set.Name, side), true
}

// except returns the opposite of match.
func (f firewall) except(prefixes []netip.Prefix, side string) string {
	match, _ := f.match(prefixes, side)
	return strings.Replace(match, "--match-set", "! --match-set", 1)
}

// admitted returns the match for the sources that may connect. It is false if none of this family may.
func (f firewall) admitted(sources spec.Sources) (string, bool) {
	if !sources.Restricted() {
		return "", true
	}
	return f.match(sources.Prefixes(), "src")
}

// planFirewall orders the steps so that a path never exists without its guard:
// sets, then the filter, then DNAT, and only then whatever is no longer used.
func (p *planner) planFirewall() {
	sets := map[string]rules.Set{}
	var filters, translations []*rules.Table
	for _, family := range p.host.Families {
		f := firewall{p, family, map[string]rules.Set{}, map[*netip.Prefix]rules.Set{}}
		filter, nat := f.filterTable(), f.natTable()
		if err := p.host.Firewall.Unusable[family]; err == nil {
			filters, translations = append(filters, filter), append(translations, nat)
			maps.Copy(sets, f.sets)
		} else if !p.config.Idle() || !p.committed.Idle() {
			p.report(Blocking, spec.Error{Cause: fmt.Sprintf("%s rules can't be loaded: %v", family, err), Fix: "install or repair iptables"})
		}
	}

	loaded := map[string]rules.Set{}
	for _, set := range p.host.Firewall.Sets {
		loaded[set.Name] = set
	}
	for _, name := range slices.Sorted(maps.Keys(sets)) {
		if old, ok := loaded[name]; !ok {
			p.add(LoadSet{sets[name]}, DestroySet{name})
		} else if !slices.Equal(old.Members, sets[name].Members) {
			p.add(LoadSet{sets[name]}, LoadSet{old})
		}
	}
	p.planTables(filters)
	p.planForgetting(p.planTables(translations))
	for _, name := range slices.Sorted(maps.Keys(loaded)) {
		if _, wanted := sets[name]; !wanted && len(p.host.Firewall.Unusable) == 0 {
			p.add(DestroySet{name}, LoadSet{loaded[name]})
		}
	}
}

// planTables reports whether it planned any load.
func (p *planner) planTables(tables []*rules.Table) (loads bool) {
	dump, drops := p.host.Firewall.Rules, p.host.Firewall.DropsTables
	for _, want := range tables {
		id, exists := want.ID, dump[want.ID] != nil
		ours := drops && (!exists || slices.Contains(p.memory.Originals.Tables, id))
		if have := dump.Owned(id, rules.Host); !rules.Diff(have, want).Empty() {
			undo := []Step{LoadTable{have}}
			if ours && !exists {
				undo = append(undo, DropTable{id})
			}
			p.add(LoadTable{want}, undo...)
			loads = true
		}
		unused := want.Empty() && dump.UnusedBut(id, rules.Host)
		if ours && unused {
			p.add(DropTable{id})
		}
		if ours && (unused || !want.Empty()) {
			p.Memory.Originals.Tables = append(p.Memory.Originals.Tables, id)
		}
	}
	return loads
}
