package survey

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/spec"
)

// adoptCompanions gives to the lines the rules that serve no outside client and only repeat them, as for the host itself. Others like those stay.
func (s *survey) adoptCompanions(lines []line) {
	for _, o := range s.going() {
		if len(o.routes) > 0 || len(o.entrances) == 0 {
			continue
		}
		for _, e := range o.entrances {
			if !adopt(lines, o, e) {
				o.leave("no outside client gets through it, and a forward would let some, or all instances, in")
			} else if e.listen.Address.IsLoopback() {
				o.note(notOnLoopback)
			}
		}
	}
}

const notOnLoopback = "Forwards do not listen on loopback: on the host, dial another of its addresses."

// adopt reports whether lines to the same instance cover each port of an entrance.
func adopt(lines []line, o *original, e entrance) bool {
	next := int(e.listen.Ports.First)
	for i, l := range lines { // by first port
		sameAddress := !e.listen.Specific() || e.listen.Address.IsLoopback() || l.Listen.Covers(e.listen.Address)
		if !sameAddress || l.Target != e.instance.Ref || l.Listen.Protocol != e.listen.Protocol || !l.Listen.Ports.Overlaps(e.listen.Ports) {
			continue
		}
		if !slices.Contains(l.replaces, o) {
			lines[i].replaces = append(slices.Clone(l.replaces), o)
		}
		if int(l.Listen.Ports.First) <= next {
			next = max(next, int(l.Listen.Ports.Last)+1)
		}
	}
	return next > int(e.listen.Ports.Last)
}

// hairpins lists the rules that masquerade an instance's neighbours on their way to an imported port, as our own rules will.
func (s *survey) hairpins(lines []line) (found []rules.NATRule) {
	for _, rule := range s.host.Firewall.Rules.HandmadeNAT("MASQUERADE", "SNAT") {
		from, to := prefixOf(rule, "-s"), prefixOf(rule, "-d")
		protocol, _ := rule.Option("-p")
		text, _ := rule.Option("--dport")
		var ports spec.Ports
		if rule.Keeper() != "" || !to.IsSingleIP() || !from.Contains(to.Addr()) || ports.UnmarshalText([]byte(strings.Replace(text, ":", "-", 1))) != nil {
			continue
		}
		instance, _ := s.owner(to.Addr())
		stillNeeded := slices.ContainsFunc(s.originals, func(o *original) bool {
			return o.stays() && o.rule != nil && leadsTo(*o.rule, to.Addr(), ports)
		})
		if !stillNeeded && slices.ContainsFunc(lines, func(l line) bool {
			return l.Target == instance.Ref && string(l.Listen.Protocol) == protocol && l.TargetPorts.Contains(ports.First) && l.TargetPorts.Contains(ports.Last)
		}) {
			found = append(found, rule)
		}
	}
	return found
}

// leadsTo reports whether a rule may send connections to these ports of an address.
func leadsTo(rule rules.NATRule, addr netip.Addr, ports spec.Ports) bool {
	target, text := rule.To()
	var theirs spec.Ports
	return target == addr && (theirs.UnmarshalText([]byte(text)) != nil || theirs.Overlaps(ports))
}

func prefixOf(rule rules.NATRule, option string) netip.Prefix {
	text, _ := rule.Option(option)
	prefix, _ := netip.ParsePrefix(text) // unset if the rule has none
	return prefix
}

// removeEmptied returns the commands that remove each custom chain that has no rule once these are gone.
func (s *survey) removeEmptied(gone []rules.NATRule) (commands []string) {
	after := without(s.host.Firewall.Rules, gone)
	for _, id := range after.IDs() {
		for _, chain := range slices.Sorted(maps.Keys(after[id].Chains)) {
			if len(after[id].Chains[chain]) > 0 || len(s.host.Firewall.Rules[id].Chains[chain]) == 0 || after[id].Policies[chain] != "" {
				continue
			}
			jumps := after.JumpsToNAT(id, chain)
			// Going to an empty chain still skips the rules that follow.
			if slices.ContainsFunc(jumps, func(r rules.NATRule) bool { _, goes := r.Option("-g"); return goes }) {
				continue
			}
			for _, jump := range jumps {
				commands = append(commands, jump.Deletion())
			}
			commands = append(commands, spec.Shell("%s -t nat -X %s", id.Command(), chain))
		}
	}
	return commands
}

func without(dump rules.Dump, gone []rules.NATRule) rules.Dump {
	after := maps.Clone(dump)
	for _, rule := range gone {
		listing := rules.Listing{Chains: maps.Clone(after[rule.Table].Chains), Policies: dump[rule.Table].Policies}
		listing.Chains[rule.Chain] = slices.DeleteFunc(slices.Clone(listing.Chains[rule.Chain]), func(r rules.Rule) bool { return r.Text == rule.Text })
		after[rule.Table] = &listing
	}
	return after
}
