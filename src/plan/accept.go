package plan

import (
	"fmt"
	"net/netip"
	"slices"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/spec"
)

// Our chains in a filter table that drops what it does not accept, as ufw's and Docker's do.
// They accept what the config asks for, and no more. Its sources have been judged by then, in the mangle table.
var (
	acceptForward   = rules.Host.Chain("PASS-FORWARD")
	acceptForwarded = rules.Host.Chain("PASS-DNAT")
	acceptDirect    = rules.Host.Chain("PASS-DIRECT")
	acceptInput     = rules.Host.Chain("PASS-INPUT")
	acceptProxies   = rules.Host.Chain("PASS-PROXIES")
)

const accept = "-j ACCEPT"

// acceptTable is empty wherever nothing is dropped by default.
func (f firewall) acceptTable(id rules.TableID) *rules.Table {
	table := rules.NewTable(id, rules.Host)
	for _, hook := range []struct {
		builtin, chain string
		fill           func(*rules.Table)
	}{{"FORWARD", acceptForward, f.acceptForwarded}, {"INPUT", acceptInput, f.acceptInput}} {
		if !f.host.Firewall.Rules.DropsTheRest(id, hook.builtin) {
			continue
		}
		if hook.fill(table); len(table.Chains[hook.chain]) > 0 {
			table.Hook(hook.builtin, hook.chain)
			f.Accepts = append(f.Accepts, id.Command()+" "+hook.builtin)
		}
	}
	return table
}

// acceptForwarded matches on the connection, so that one rule serves both directions.
func (f firewall) acceptForwarded(table *rules.Table) {
	var leaves []rules.Leaf
	for _, forward := range f.Forwards {
		for _, t := range forward.Translations {
			if f.family.Has(t.Target) && forward.methodOf(t) != spec.ProxyUserspace {
				leaves = append(leaves, leafFor(t, rules.Text(dialled(t.Listen.Protocol, t.Listen.Ports), "--ctreplsrc", t.Target.String(), accept)))
			}
		}
	}
	if len(leaves) > 0 {
		table.AddTree(rules.Tree{Root: acceptForwarded, Match: dialled}, leaves)
		table.Add(acceptForwarded, "-p", f.icmp(), "-m conntrack --ctstate RELATED", accept)
		table.Add(acceptForward, "-m conntrack --ctstate DNAT -j", acceptForwarded)
	}
	if direct := f.acceptedDirectly(); len(direct) > 0 {
		table.AddTree(rules.Tree{Root: acceptDirect, Match: dialled}, direct)
		table.Add(acceptForward, "-j", acceptDirect)
	}
	for _, bridge := range f.switchingBridges() {
		table.Add(acceptForward, "-i", bridge, "-o", bridge, "-m physdev --physdev-is-bridged", accept)
	}
	if bridge := f.meshBridge(); bridge != "" && f.family == rules.IPv4 {
		if fromPeers, some := f.match(f.trustedSources, "src"); some {
			toPeers, _ := f.match(f.trustedSources, "dst")
			table.Add(acceptForward, "-o", bridge, fromPeers, accept)
			table.Add(acceptForward, "-i", bridge, toPeers, accept)
		}
		if f.routing.tunnel {
			table.Add(acceptForward, "-i", spec.TunnelLink, "-o", bridge, accept)
			table.Add(acceptForward, "-i", bridge, "-o", spec.TunnelLink, accept)
		}
	}
}

// acceptedDirectly is for the lines with no forward.
func (f firewall) acceptedDirectly() []rules.Leaf {
	var leaves []rules.Leaf
	lines := slices.DeleteFunc(slices.Clone(f.Forwards), func(line Forward) bool { return !line.Direct() || line.Withdrawn })
	for _, group := range groupByTarget(lines) {
		for _, addr := range f.addressesOf(group.instance) {
			if admitted, anyone := f.admitted(group.sources); anyone {
				connection := rules.Text(dialled(group.protocol, group.ports), "--ctorigdst", addr.String())
				texts := []string{rules.Text(connection, admitted, accept), rules.Text(connection, "--ctdir REPLY", accept)}
				leaves = append(leaves, rules.Leaf{Protocol: group.protocol, Ports: group.ports, Rules: texts})
			}
		}
	}
	return leaves
}

func (f firewall) acceptInput(table *rules.Table) {
	var leaves []rules.Leaf
	for _, forward := range f.Forwards {
		for _, proxy := range forward.proxies {
			if listen := proxy.Listen; !proxy.NAT && f.isInPlace(forward, proxy) && f.receives(listen) {
				leaves = append(leaves, rules.Leaf{Protocol: listen.Protocol, Ports: listen.Ports, Rules: []string{rules.Text(listenMatch(listen), accept)}})
			}
		}
	}
	if len(leaves) > 0 {
		table.AddTree(rules.Tree{Root: acceptProxies, Match: rules.ToPorts}, leaves)
		table.Add(acceptInput, "-j", acceptProxies)
	}
	dhcp := map[rules.Family]uint16{rules.IPv4: spec.DHCPPort, rules.IPv6: 547}[f.family]
	for _, bridge := range f.servedBridges() {
		table.Add(acceptInput, "-i", bridge, rules.ToPorts(spec.UDP, spec.Port(dhcp)), accept)
		table.Add(acceptInput, "-i", bridge, rules.ToPorts(spec.UDP, spec.Port(spec.DNSPort)), accept)
		table.Add(acceptInput, "-i", bridge, rules.ToPorts(spec.TCP, spec.Port(spec.DNSPort)), accept)
	}
	for _, caller := range f.apiCallers() {
		if f.family.Has(caller.address) {
			table.Add(acceptInput, fmt.Sprintf("-s %s -i %s", spec.Single(caller.address), caller.link), rules.ToPorts(spec.TCP, spec.Port(lxdAPIPort)), accept)
		}
	}
	if f.family != rules.IPv4 || f.tunnelPort() == 0 {
		return
	}
	if senders, some := f.match(f.trustedSources, "src"); some {
		table.Add(acceptInput, rules.ToPorts(spec.UDP, spec.Port(f.tunnelPort())), senders, accept)
	}
}

const lxdAPIPort = 8443

// directTargets lists the addresses at which a line with no forward opens its port.
func (p *planner) directTargets(forward Forward) []netip.Addr {
	if !forward.Direct() || forward.Withdrawn {
		return nil
	}
	return p.inventory.addresses(forward.instance.Ref, forward.instance.NICs...)
}

// switchingBridges lists those whose frames pass through iptables, by our doing or on the mode's network.
func (p *planner) switchingBridges() []string {
	bridges := slices.DeleteFunc(p.inspectedBridges(), func(bridge string) bool {
		// Where someone else had that on, a drop is what they want for that bridge.
		name := facts.FilterSwitches(bridge)[0]
		theirs := p.host.BridgeNetfilter || p.host.Switches[name] && !slices.Contains(p.memory.Originals.Switches, name)
		return theirs && bridge != p.Attachment.Parent
	})
	parent := p.Attachment.Parent
	switched := p.Attachment.Mode == spec.Fan && rules.CanName(parent) || p.Attachment.Mode == spec.Bridge && slices.Contains(p.shared, parent)
	if p.host.BridgeNetfilter && switched && !slices.Contains(bridges, parent) {
		bridges = append(bridges, parent)
	}
	return bridges
}

// meshBridge is the bridge that peers route to, if they do.
func (p *planner) meshBridge() string {
	if network, exists := p.routedNetwork(); exists && p.Attachment.Mode == spec.Routed && rules.CanName(network.Name) {
		return network.Name
	}
	return ""
}

func (p *planner) tunnelPort() uint16 {
	switch {
	case p.Attachment.Mode == spec.Fan:
		return fanPort
	case p.routing.tunnel:
		return spec.TunnelPort
	}
	return 0
}

// servedBridges lists LXD's bridges on which a target needs its DHCP and DNS. A future controller may be on any.
func (p *planner) servedBridges() []string {
	used := map[string]bool{p.meshBridge(): true, p.Attachment.Parent: true}
	for _, forward := range p.Forwards {
		if nics := forward.instance.NICs; len(nics) > 0 {
			used[nics[0].Parent] = true
		}
	}
	var bridges []string
	for _, network := range p.inventory.Networks {
		if (used[network.Name] || p.config.ExposesControllers()) && !network.External && rules.CanName(network.Name) {
			bridges = append(bridges, network.Name)
		}
	}
	return bridges
}

type apiCaller struct {
	controller spec.Ref
	address    netip.Addr
	link       string
}

// apiCallers lists the exposed controllers, which must reach LXD's API.
func (p *planner) apiCallers() []apiCaller {
	var callers []apiCaller
	for _, forward := range p.Forwards {
		for _, t := range forward.Translations {
			caller := apiCaller{forward.Target, t.Target, forward.link()}
			if forward.Option == spec.ExposeController && rules.CanName(caller.link) && !slices.Contains(callers, caller) {
				callers = append(callers, caller)
			}
		}
	}
	return callers
}
