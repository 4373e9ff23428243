package plan

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/spec"
	"lxd-hostnet/src/trace"
)

// passage is traffic that the config needs other firewalls to let through.
type passage struct {
	what string
	// samples is some connections of its kind. One that passes is enough: an administrator may well shut out some sources.
	samples []trace.Connection
	// severity is what a drop means.
	severity Severity
}

// Drop is a problem that another firewall causes, with its rule and the remedy.
type Drop struct {
	Problem
	Verdict trace.Verdict
}

// checkPassages finds what other firewalls drop in spite of our accepts.
func (p *planner) checkPassages(accepts []*rules.Table, sets map[string]rules.Set) {
	if p.config.Idle() {
		return
	}
	for _, name := range p.host.Firewall.Unread {
		p.report(Warning, spec.Error{Cause: "the nftables table " + name + " can't be read, and may drop forwarded traffic", Fix: "install nftables"})
	}
	dump := p.host.Firewall.Rules
	var without []*rules.Table
	for _, id := range dump.IDs() {
		without = append(without, rules.NewTable(id, rules.Host))
	}
	others := trace.New(dump.With(append(without, accepts...)...), p.host.Firewall.Native, slices.Collect(maps.Values(sets)), p.inventory.local).WithLinks(p.SortLinks(p.host.Network))
	p.checkMasquerading(others)
	if !others.Drops() {
		return
	}
	type finding struct {
		rule     trace.Place
		severity Severity
	}
	var found []finding
	causes, verdicts := map[finding]string{}, map[finding]trace.Verdict{}
	for _, way := range slices.Concat(p.forwardPassages(), p.networkPassages()) {
		var verdict trace.Verdict
		for _, sample := range way.samples {
			if verdict = others.Filter(sample); !verdict.Dropped {
				break
			}
		}
		cause, f := fmt.Sprintf("%s drops %s", verdict.Rule, way.what), finding{verdict.Rule, way.severity}
		if verdict.Doubt != nil {
			cause, f.severity = fmt.Sprintf("%s, unless %s lets it pass", cause, verdict.Doubt), Warning
		}
		switch first, known := verdicts[f]; {
		case !verdict.Dropped:
		case known:
			verdicts[f] = first.AlsoRemedying(verdict)
		default:
			found, causes[f], verdicts[f] = append(found, f), cause, verdict
		}
	}
	for _, f := range found {
		p.report(f.severity, spec.Error{Cause: causes[f], Fix: fixFor(verdicts[f])})
		p.Drops = append(p.Drops, Drop{p.Problems[len(p.Problems)-1], verdicts[f]})
	}
}

func fixFor(verdict trace.Verdict) string {
	run := fmt.Sprintf("run `%s`", verdict.Remedy)
	switch {
	case verdict.Advice != "":
		return verdict.Advice
	case len(verdict.Firewalld) > 0:
		return run
	case verdict.Rule.Rule != "":
		run = "remove that rule, or " + run
	}
	return run + ", and add that to the firewall's own config"
}

// SortLinks tells LXD's own bridges from the other links that have addresses.
func (p Plan) SortLinks(host facts.Network) trace.Links {
	links := trace.Links{Bridged: p.Attachment.NIC}
	for _, link := range host.Links {
		managed := func(network facts.LXDNetwork) bool { return network.Name == link.Name && !network.External }
		if slices.ContainsFunc(p.inventory.Networks, managed) {
			links.Private = append(links.Private, link.Name)
		} else if len(link.Addresses) > 0 {
			links.Others = append(links.Others, link.Name)
		}
	}
	return links
}

// checkMasquerading notices that a flush has taken LXD's own rules too.
func (p *planner) checkMasquerading(others *trace.Firewall) {
	if p.host.LXD == nil {
		return // it may be starting, and have yet to load them
	}
	served := p.servedBridges()
	for _, network := range p.inventory.Networks {
		own, outside := p.ipv4Of(network.Name), netip.AddrPortFrom(trace.Stranger(rules.IPv4), spec.DNSPort)
		if !slices.Contains(network.NAT, rules.IPv4) || !own.IsValid() || !slices.Contains(served, network.Name) || len(p.host.Firewall.Unread) > 0 {
			continue
		}
		t := others.Translate(trace.Postrouting, trace.Connection{
			Protocol: spec.UDP, Client: netip.AddrPortFrom(own.Next(), trace.AnyClientPort), Dialled: outside, Server: outside,
			From: trace.Side{Link: network.Name}, To: trace.Side{Link: p.host.LinkToward(outside.Addr())},
		})
		if t.Rule == nil && t.Doubt == nil {
			p.report(Warning, spec.Error{
				Cause: "LXD's own masquerading for " + network.Name + " is gone, so its instances can't reach the outside",
				Fix:   "have LXD load its rules again: " + reloadLXD,
			})
		}
	}
}

// sampleClients picks a few admitted addresses of a family.
func sampleClients(sources spec.Sources, family rules.Family) []netip.Addr {
	const most = 8
	if !sources.Restricted() {
		return []netip.Addr{trace.Stranger(family)}
	}
	var clients []netip.Addr
	for _, prefix := range sources.Prefixes() {
		if addr := prefix.Addr(); family.Has(addr) && prefix.IsSingleIP() {
			clients = append(clients, addr)
		} else if family.Has(addr) {
			clients = append(clients, addr.Next())
		}
		if len(clients) == most {
			break
		}
	}
	return clients
}

func (p *planner) forwardPassages() []passage {
	var passages []passage
	allowlist := p.config.Spec.Allowlist
	listed := map[rules.Family][]netip.Addr{rules.IPv4: sampleClients(allowlist, rules.IPv4), rules.IPv6: sampleClients(allowlist, rules.IPv6)}
	add := func(forward Forward, dialled, server netip.AddrPort, ports spec.Ports, to trace.Side) {
		way, family := passage{what: "the traffic of " + forward.Entry(), severity: Obstructed}, rules.FamilyOf(dialled.Addr())
		clients := listed[family]
		if !forward.From.IsZero() {
			clients = sampleClients(forward.From, family)
		}
		for _, client := range clients {
			way.samples = append(way.samples, trace.Connection{
				Protocol: forward.Listen.Protocol, Client: netip.AddrPortFrom(client, trace.AnyClientPort), Dialled: dialled, Server: server,
				From: trace.Side{Link: p.host.LinkToward(client)}, To: to, Scope: trace.Scope{Ports: ports},
			})
		}
		passages = append(passages, way)
	}
	for _, forward := range p.Forwards {
		for _, t := range forward.Translations {
			host := t.Listen.Address
			if !t.Listen.Specific() {
				// A host with no way out in a family has no outside clients in it.
				at := slices.IndexFunc(p.inventory.local, func(addr netip.Addr) bool { return t.Listen.Covers(addr) && p.FacesOutward(addr) })
				if at < 0 {
					continue
				}
				host = p.inventory.local[at]
			}
			dialled := netip.AddrPortFrom(host, t.Listen.Ports.First)
			if forward.methodOf(t) != spec.ProxyUserspace {
				add(forward, dialled, netip.AddrPortFrom(t.Target, t.TargetPorts.First), t.TargetPorts, trace.Side{Link: forward.link()})
			} else if !forward.Incomplete {
				add(forward, dialled, dialled, t.Listen.Ports, trace.Side{})
			}
		}
		for _, addr := range p.directTargets(forward) {
			target := netip.AddrPortFrom(addr, forward.TargetPorts.First)
			add(forward, target, target, forward.TargetPorts, trace.Side{Link: p.host.LinkToward(addr)})
		}
	}
	return passages
}

// networkPassages is what instances need of the host, and what the mode needs between hosts.
func (p *planner) networkPassages() []passage {
	var passages []passage
	add := func(severity Severity, what string, protocol spec.Protocol, client, server netip.Addr, port uint16, from, to trace.Side, scope trace.Scope) {
		if target := netip.AddrPortFrom(server, port); client.Is4() && server.Is4() {
			passages = append(passages, passage{what, []trace.Connection{{
				Protocol: protocol, Client: netip.AddrPortFrom(client, trace.AnyClientPort), Dialled: target, Server: target,
				From: from, To: to, Bridged: to.Port != "", Scope: scope,
			}}, severity})
		}
	}
	const anyService = 22
	host, on := trace.Side{}, func(link string) trace.Side { return trace.Side{Link: link} }
	anyone, only := trace.Scope{}, func(client netip.Addr) trace.Scope { return trace.Scope{Clients: spec.Single(client)} }
	for _, bridge := range p.switchingBridges() {
		// Turning the filter on would cut these instances off, so that is refused.
		own := cmp.Or(p.ipv4Of(bridge), p.ipv4Of(p.Attachment.NIC))
		outside, inside := trace.Side{Link: bridge, Port: cmp.Or(p.Attachment.NIC, "uplink")}, trace.Side{Link: bridge, Port: "veth00000000"}
		add(Blocking, "the frames of the instances on "+bridge, spec.TCP, own.Next(), trace.Stranger(rules.IPv4), anyService, inside, outside, anyone)
	}
	for _, bridge := range p.servedBridges() {
		own := p.ipv4Of(bridge)
		add(Obstructed, "DHCP from the instances on "+bridge, spec.UDP, own.Next(), own, spec.DHCPPort, on(bridge), host, anyone)
		add(Warning, "DNS from the instances on "+bridge, spec.UDP, own.Next(), own, spec.DNSPort, on(bridge), host, anyone)
	}
	for _, caller := range p.apiCallers() {
		const https = 443
		what := "the connections of the controller " + caller.controller.String()
		add(Obstructed, what+" to LXD", spec.TCP, caller.address, p.ipv4Of(caller.link), lxdAPIPort, on(caller.link), host, only(caller.address))
		if p.host.DefaultLink != "" && p.host.DefaultLink != caller.link {
			add(Warning, what+" to the outside", spec.TCP, caller.address, trace.Stranger(rules.IPv4), https, on(caller.link), on(p.host.DefaultLink), anyone)
		}
	}
	bridge := p.meshBridge()
	for _, peer := range p.Peers {
		link := cmp.Or(peer.Link, p.host.LinkToward(peer.Address))
		if peer.Tunneled {
			add(Obstructed, "the tunnel from "+peer.name(), spec.UDP, peer.Address, p.Address, spec.TunnelPort, on(link), host, only(peer.Address))
			link = spec.TunnelLink
		}
		if theirs, ours := peer.Subnet.Addr().Next().Next(), p.ipv4Of(bridge).Next(); bridge != "" {
			add(Obstructed, "traffic from the instances of "+peer.name(), spec.TCP, theirs, ours, anyService, on(link), on(bridge), trace.Scope{Clients: peer.Subnet, AnyServer: true})
			add(Obstructed, "traffic to the instances of "+peer.name(), spec.TCP, ours, theirs, anyService, on(bridge), on(link), anyone)
		}
	}
	for _, member := range p.inventory.Members {
		if link := p.host.LinkToward(member.Address); p.Attachment.Mode == spec.Fan && !member.Self {
			add(Obstructed, "the Fan's tunnel from "+member.Name, spec.UDP, member.Address, p.ipv4Of(link), fanPort, on(link), host, only(member.Address))
		}
	}
	return passages
}

func (p *planner) ipv4Of(name string) netip.Addr {
	link, _ := p.host.Link(name)
	if at := slices.IndexFunc(link.Addresses, func(a netip.Prefix) bool { return a.Addr().Is4() }); at >= 0 {
		return link.Addresses[at].Addr()
	}
	return netip.Addr{}
}
