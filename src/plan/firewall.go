package plan

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/internal/apt"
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
	// manyLists has a list of one network stand in its rule. The kernel finds a set by going through all their names.
	manyLists bool
}

// fewLists is how many lines may have sources of their own before the number of sets matters.
const fewLists = 100

// match returns the match for packets whose src or dst is among prefixes. It is false if none can be.
func (f firewall) match(prefixes []netip.Prefix, side string) (string, bool) {
	if len(prefixes) == 0 {
		return "", false
	}
	set, ok := f.known[&prefixes[0]]
	isHosts := len(f.trustedSources) > 0 && &prefixes[0] == &f.trustedSources[0]
	if !ok {
		set = rules.NewSet(f.family, prefixes)
		if isHosts {
			// Hosts come and go one by one. Under a lasting name, each changes only its own entries, and no rule.
			set.Name = rules.SetPrefix + string(f.family[2:]) + "-hosts"
		}
		f.known[&prefixes[0]] = set
	}
	if len(set.Members) == 0 {
		return "", false
	}
	if side == "src" && len(set.Members) == 1 && f.manyLists && !isHosts {
		return "-s " + set.Members[0].String(), true
	}
	f.sets[set.Name] = set
	return fmt.Sprintf("-m set --match-set %s %s", set.Name, side), true
}

// except returns the opposite of match.
func (f firewall) except(prefixes []netip.Prefix, side string) string {
	match, _ := f.match(prefixes, side)
	if strings.HasPrefix(match, "-s ") {
		return "! " + match
	}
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
// sets, then the filter, then DNAT and devices, and only then whatever is no longer used.
func (p *planner) planFirewall() {
	sets := map[string]rules.Set{}
	lists := 0
	for _, forward := range p.Forwards {
		if forward.From.Restricted() {
			lists++
		}
	}
	var filters, accepts, translations, leftovers []*rules.Table
	for _, family := range p.host.Families {
		if err := p.host.Firewall.Unusable[family]; err != nil {
			if !p.config.Idle() || !p.committed.Idle() {
				p.needs(apt.IPTables)
				p.report(Blocking, spec.Error{Cause: fmt.Sprintf("%s rules can't be loaded: %v", family, err), Fix: "install or repair iptables; `hostnet doctor` prints the command"})
			}
			continue
		}
		f := firewall{p, family, sets, map[*netip.Prefix]rules.Set{}, lists > fewLists}
		filters, translations = append(filters, f.filterTable().Shorten()), append(translations, f.natTable().Shorten())
		for _, id := range p.host.Firewall.Rules.IDs() {
			if id.Family == family && id.Name == rules.Filter {
				accepts = append(accepts, f.acceptTable(id).Shorten())
			} else if id.Family == family && id.Backend != "" && (id.Name == rules.NAT || id.Name == rules.Mangle) {
				leftovers = append(leftovers, rules.NewTable(id, rules.Host)) // from when that backend was the default
			}
		}
	}
	p.checkPassages(accepts, sets)
	p.planStrayRules()
	slices.Reverse(leftovers) // DNAT goes before its filter
	p.planBridgeNetfilter(filters, slices.Concat(accepts, translations))

	loaded := setsByName(p.host.Firewall.Sets)
	// A set's name stands for its members, except for the hosts'.
	wanted := slices.Sorted(maps.Keys(sets))
	for _, name := range wanted {
		p.Filter = append(p.Filter, LoadSet{sets[name]})
	}
	for _, table := range filters {
		if !table.Empty() {
			p.Filter = append(p.Filter, LoadTable{table})
		}
	}
	p.keep("the sets of sources", vital, []any{wanted, p.trustedSources}, func() {
		for _, name := range wanted {
			if old, ok := loaded[name]; !ok {
				p.add(LoadSet{sets[name]}, DestroySet{name})
			} else if !slices.Equal(old.Members, sets[name].Members) {
				p.add(LoadSet{sets[name]}, LoadSet{old})
			}
		}
	})
	p.planTables(filters, vital)
	p.planTables(accepts, ordinary)
	reloaded := p.planTables(translations, ordinary)
	p.planTables(leftovers, ordinary)
	rulesWait := len(p.Held) > 0 // and may name a set that is no longer wanted
	p.planHairpins()
	p.planStrayProcesses()
	p.planProxies()
	p.planForgetting(reloaded)
	if rulesWait || len(p.host.Firewall.Unusable) > 0 {
		p.keepAsBefore("the list of sets")
	} else {
		p.keep("the list of sets", ordinary, []any{wanted, p.host.Firewall.Saved}, func() { p.retireSets(sets, loaded) })
	}
}

// retireSets removes the sets that no rule of ours names. One that a saved copy of our rules
// names stays, empty: without it the administrator's whole file would fail to load, and with members the copy would admit them.
func (p *planner) retireSets(wanted, loaded map[string]rules.Set) {
	var placeholders map[string]rules.Set
	if !p.config.Idle() {
		placeholders = setsByName(Placeholders(p.host.Firewall.Saved))
	}
	for _, name := range slices.Sorted(maps.Keys(loaded)) {
		_, isWanted := wanted[name]
		switch empty, isSaved := placeholders[name]; {
		case isWanted:
		case !isSaved:
			p.add(DestroySet{name}, LoadSet{loaded[name]})
		case len(loaded[name].Members) > 0:
			p.add(LoadSet{empty}, LoadSet{loaded[name]})
		}
	}
}

// Placeholders returns an empty set for each of ours that saved rules name.
func Placeholders(saved []facts.SavedRules) []rules.Set {
	var sets []rules.Set
	for _, file := range saved {
		for _, name := range file.Sets {
			family := rules.IPv4
			if strings.HasPrefix(name, rules.SetPrefix+"v6") {
				family = rules.IPv6
			}
			sets = append(sets, rules.Set{Name: name, Family: family})
		}
	}
	return sets
}

// planTables reports whether it planned any load.
func (p *planner) planTables(tables []*rules.Table, how upkeep) (loads bool) {
	observed := p.host.Firewall
	for _, want := range tables {
		id, exists, backend := want.ID, observed.Rules[want.ID] != nil, observed.BackendOf(want.ID)
		// Only nftables can delete a table. The note leaves the backend out, since the default may change.
		noted := rules.TableID{Family: id.Family, Name: id.Name}
		ours := backend == rules.NFT && observed.HasNFT() && (!exists || slices.Contains(p.memory.Originals.Tables, noted))
		planned := len(p.Steps)
		have := observed.Rules.Owned(id, rules.Host)
		differs, how := !rules.Diff(have, want).Empty(), how
		if differs && have.OpensMore(want) {
			how = vital // such as an old forward, from a saved copy of our rules
		}
		p.keep("our rules in the "+rules.TableID{Family: id.Family, Name: id.Name, Backend: backend}.String()+" table", how, want.Digest(), func() {
			if differs {
				undo := []Step{LoadTable{have}}
				if ours && !exists {
					undo = append(undo, DropTable{id})
				}
				p.add(LoadTable{want}, undo...)
			}
		})
		loads = loads || len(p.Steps) > planned
		unused := want.Empty() && observed.Rules.UnusedBut(id, rules.Host)
		if ours && unused {
			p.add(DropTable{id})
		}
		if ours && (unused || !want.Empty()) {
			p.Memory.Originals.Tables = append(p.Memory.Originals.Tables, noted)
		}
	}
	return loads
}
