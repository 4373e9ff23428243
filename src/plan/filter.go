package plan

import (
	"fmt"
	"slices"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/spec"
)

// Our chains in the mangle table. The filter lives there because that table
// runs first: in the filter table, an ACCEPT that LXD, Docker or ufw inserts would get ahead of it.
// Admitting is RETURN, never ACCEPT, so that other people's rules still see the packet.
var (
	filterArrivals   = rules.Host.Chain("FORWARD")
	filterDepartures = rules.Host.Chain("FROM-OUTSIDE")
	filterBridged    = rules.Host.Chain("BRIDGED")
	filterGuard      = rules.Host.Chain("GUARD")
	filterForwarded  = rules.Host.Chain("BY-FORWARD")
	filterDirect     = rules.Host.Chain("BY-PORT")
	filterAllowlist  = rules.Host.Chain("ALLOWLIST")
	filterInput      = rules.Host.Chain("INPUT")
	filterProxies    = rules.Host.Chain("PROXIES")
)

const replies = "-m conntrack --ctdir REPLY -j RETURN"

// linkUpkeep is what an instance needs to be on a link at all: DHCP, multicast queries and neighbour discovery.
var linkUpkeep = map[rules.Family][]string{
	rules.IPv4: {"-p udp -m udp --sport 67 --dport 68", "-p 2" /* IGMP */},
	rules.IPv6: {
		"-p udp -m udp --sport 547 --dport 546",
		"-p ipv6-icmp -m icmp6 --icmpv6-type 130",
		"-p ipv6-icmp -m icmp6 --icmpv6-type 134",
		"-p ipv6-icmp -m icmp6 --icmpv6-type 135",
		"-p ipv6-icmp -m icmp6 --icmpv6-type 136",
	},
}

// filters reports whether anyone is to be kept from any instance.
func (p *planner) filters() bool {
	for _, restrictions := range p.restricted {
		if len(restrictions) > 0 {
			return true
		}
	}
	return p.config.Spec.Allowlist.Restricted() || len(p.inherited) > 0 || slices.ContainsFunc(p.Forwards, func(f Forward) bool { return f.From.Restricted() })
}

// filterTable judges every packet from outside to an instance, not only the
// first, so that a source which is removed loses its open connections too.
func (f firewall) filterTable() *rules.Table {
	table := rules.NewTable(rules.TableID{Family: f.family, Name: rules.Mangle}, rules.Host)
	f.guardTunnels(table)
	f.gateProxies(table)
	spares := f.spareAddresses()
	if f.filters() || len(spares) > 0 {
		table.Hook("FORWARD", filterArrivals)
	}
	for _, spare := range spares {
		table.Add(filterArrivals, rules.ToAddress(spare), "-j DROP") // what was not translated
	}
	if !f.filters() {
		return table
	}
	direct, passing := f.directLeaves(), []string{replies}
	if len(direct) == 0 {
		// No line has a list of its own, so every chain below would admit these.
		passing = append(f.admit("", f.config.Spec.Allowlist), replies)
	}
	f.sortArrivals(table, filterArrivals, "-j RETURN", "-g "+filterDepartures, passing...)
	f.sortDepartures(table, filterDepartures, "-g "+filterGuard, "-g "+filterBridged)
	if len(f.shared) > 0 {
		for _, match := range linkUpkeep[f.family] {
			table.Add(filterBridged, match, "-j RETURN")
		}
		table.Add(filterBridged, "-g", filterGuard)
	}

	// Errors about an admitted connection, such as "too big", come from routers that are on no list.
	table.Add(filterGuard, "-p", f.icmp(), "-m conntrack --ctstate RELATED -j RETURN")
	next := filterAllowlist
	if len(direct) > 0 {
		next = filterDirect
		table.AddTree(rules.Tree{Root: filterDirect, Match: rules.ToPorts, Otherwise: "-g " + filterAllowlist}, direct)
		table.AddTree(rules.Tree{Root: filterForwarded, Match: dialled, Otherwise: "-g " + filterDirect}, f.forwardedLeaves())
		table.Add(filterGuard, "-m conntrack --ctstate DNAT -g", filterForwarded)
	}
	table.Add(filterGuard, "-g", next)

	table.Chains[filterAllowlist] = nil
	if allowlist := f.config.Spec.Allowlist; allowlist.Restricted() {
		for _, rule := range slices.Concat(f.admit("", allowlist), f.refuse("", allowlist)) {
			table.Add(filterAllowlist, rule)
		}
		f.guardProxies(table)
	}
	return table
}

func (f firewall) icmp() string {
	if f.family == rules.IPv4 {
		return "icmp"
	}
	return "ipv6-icmp"
}

func (f firewall) admit(match string, sources spec.Sources) []string {
	if admitted, anyone := f.admitted(sources); anyone {
		return []string{rules.Text(match, admitted, "-j RETURN")}
	}
	return nil
}

func (f firewall) refuse(match string, sources spec.Sources) []string {
	if sources.Restricted() {
		return []string{rules.Text(match, "-j DROP")}
	}
	return nil
}

// dialled matches the host port that the client asked for, before DNAT.
func dialled(protocol spec.Protocol, ports spec.Ports) string {
	return fmt.Sprintf("-p %s -m conntrack --ctorigdstport %s", protocol, rules.Range(ports))
}

// forwardedLeaves holds each forward to its own list, whatever other lines say about its target's port.
func (f firewall) forwardedLeaves() []rules.Leaf {
	var leaves []rules.Leaf
	for _, forward := range f.Forwards {
		for _, t := range forward.Translations {
			if !f.family.Has(t.Target) || forward.methodOf(t) == spec.ProxyUserspace {
				continue
			}
			match := rules.Text(rules.ToAddress(t.Target), dialled(t.Listen.Protocol, t.Listen.Ports))
			if t.Listen.Specific() {
				match += " --ctorigdst " + t.Listen.Address.String()
			}
			if forward.From.IsZero() {
				leaves = append(leaves, leafFor(t, match+" -g "+filterAllowlist))
			} else {
				leaves = append(leaves, leafFor(t, slices.Concat(f.admit(match, forward.From), f.refuse(match, forward.From))...))
			}
		}
	}
	return leaves
}

// guardProxies covers other people's userspace proxy devices, whose traffic ends at a socket on the host.
func (f firewall) guardProxies(table *rules.Table) {
	var leaves []rules.Leaf
	for _, proxy := range f.inventory.Forwards {
		// While its instance is stopped, or was when LXD last answered, the port may be one of the host's own services.
		hosts := proxy.Stopped && slices.ContainsFunc(f.host.Listeners, func(l facts.Listener) bool {
			return l.Overlaps(proxy.Listen) && l.Program != facts.ProxyProgram
		})
		if !proxy.Userspace || hosts || proxy.Listen.Specific() && !f.family.Has(proxy.Listen.Address) {
			continue
		}
		match := listenMatch(proxy.Listen)
		leaves = append(leaves, rules.Leaf{Protocol: proxy.Listen.Protocol, Ports: proxy.Listen.Ports, Rules: []string{match + " -g " + filterAllowlist}})
	}
	if len(leaves) == 0 {
		return
	}
	table.AddTree(rules.Tree{Root: filterProxies, Match: rules.ToPorts}, leaves)
	table.Hook("INPUT", filterInput)
	table.Add(filterInput, replies)
	table.Add(filterInput, "-i lo -j RETURN")
	f.sortArrivals(table, filterInput, "-j RETURN", "-g "+filterProxies)
}
