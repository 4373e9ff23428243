package plan

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/spec"
)

// private lists the links that have only instances behind them: LXD's own bridges, and routed NICs.
// Instances are known by where their packets come in, never by an address, which anyone can claim.
func (inv inventory) private() []string {
	var links []string
	for _, network := range inv.Networks {
		if !network.External {
			links = append(links, network.Name)
		}
	}
	for _, instance := range inv.Instances {
		for _, nic := range instance.NICs {
			if (nic.Type == facts.Routed || nic.Type == facts.P2P) && nic.Port != "" {
				links = append(links, nic.Port)
			}
		}
	}
	return slices.DeleteFunc(links, func(name string) bool { return !rules.CanName(name) })
}

// ports lists the host's ends of instances' NICs.
func (inv inventory) ports() []string {
	var ports []string
	for _, instance := range inv.Instances {
		for _, nic := range instance.NICs {
			if rules.CanName(nic.Port) {
				ports = append(ports, nic.Port)
			}
		}
	}
	return ports
}

// sharedBridges lists the Linux bridges that have, or will have, both instances and outside machines on them.
func (p *planner) sharedBridges() []string {
	var bridges []string
	if p.Attachment.Mode == spec.Bridge && !p.links.held {
		bridges = append(bridges, p.Attachment.Parent)
	}
	for _, network := range p.inventory.Networks {
		bridges = append(bridges, network.Name)
	}
	for _, instance := range p.inventory.Instances {
		for _, nic := range instance.NICs {
			if nic.Type == facts.Bridged {
				bridges = append(bridges, nic.Parent)
			}
		}
	}
	for _, profile := range p.inventory.Profiles {
		for _, nic := range profile.NICs {
			if facts.NICType(nic["nictype"]) == facts.Bridged {
				bridges = append(bridges, nic["parent"])
			}
		}
	}
	slices.Sort(bridges)
	private := p.inventory.private()
	return slices.DeleteFunc(slices.Compact(bridges), func(name string) bool {
		link, _ := p.host.Link(name)
		return link.Kind == facts.OVSBridge || slices.Contains(private, name) || !rules.CanName(name)
	})
}

// lxdPort matches the names that LXD makes up from facts.PortStems.
var lxdPort = regexp.MustCompile(`^((veth|tap)[0-9a-f]{8}|lxd[0-9a-f]{12})$`)

func hasStem(port string) bool {
	return slices.ContainsFunc(facts.PortStems, func(stem string) bool { return strings.HasPrefix(port, stem) })
}

// portsOn lists the ports that instances have on a bridge, or will have when they start.
func (inv inventory) portsOn(bridge string) []string {
	var ports []string
	for _, instance := range inv.Instances {
		for _, nic := range instance.NICs {
			if nic.Parent == bridge {
				ports = append(ports, nic.HostName, nic.Port)
			}
		}
	}
	for _, profile := range inv.Profiles {
		for _, nic := range profile.NICs {
			if nic.Network() == bridge {
				ports = append(ports, nic["host_name"])
			}
		}
	}
	slices.Sort(ports)
	return slices.DeleteFunc(slices.Compact(ports), func(port string) bool { return !rules.CanName(port) })
}

// namedPorts lists those that no stem matches. With the stems, it is the one list of instances' ports that every rule uses.
func (inv inventory) namedPorts(bridge string) []string {
	return slices.DeleteFunc(inv.portsOn(bridge), hasStem)
}

// sortPorts returns the patterns that match a bridge's instance ports, and the other ports that those would catch.
func (p *planner) sortPorts(bridge string) (instances, lookalikes []string) {
	for _, stem := range facts.PortStems {
		instances = append(instances, stem+"+")
	}
	known := p.inventory.portsOn(bridge)
	for _, port := range p.host.Ports(bridge) {
		if hasStem(port) && !lxdPort.MatchString(port) && !slices.Contains(known, port) && rules.CanName(port) {
			lookalikes = append(lookalikes, port)
		}
	}
	return append(instances, p.inventory.namedPorts(bridge)...), lookalikes
}

// sortArrivals ends a chain with one verdict for packets from instances, and another for the rest.
// The exceptions follow only the rules for private links, which are the cheapest to match.
func (f firewall) sortArrivals(table *rules.Table, chain, inside, outside string, exceptions ...string) {
	for _, link := range f.inventory.private() {
		table.Add(chain, "-i", link, inside)
	}
	for _, rule := range exceptions {
		table.Add(chain, rule)
	}
	if f.routing.tunnel && f.family == rules.IPv4 {
		table.Add(chain, "-i", spec.TunnelLink, inside)
	}
	if match, some := f.match(f.trustedSources, "src"); some {
		table.Add(chain, match, inside)
	}
	for _, bridge := range f.shared {
		instances, lookalikes := f.sortPorts(bridge)
		for _, port := range lookalikes {
			table.Add(chain, "-i", bridge, "-m physdev --physdev-in", port, outside)
		}
		for _, port := range instances {
			table.Add(chain, "-i", bridge, "-m physdev --physdev-in", port, inside)
		}
	}
	table.Add(chain, outside)
}

// sortDepartures gives one verdict to packets that are routed to an instance, and another to frames that are bridged to one.
func (f firewall) sortDepartures(table *rules.Table, chain, routed, bridged string) {
	table.Chains[chain] = nil
	for _, link := range f.inventory.private() {
		table.Add(chain, "-o", link, routed)
	}
	const isRouted = "-m physdev ! --physdev-is-bridged"
	for _, bridge := range f.shared {
		instances, lookalikes := f.sortPorts(bridge)
		for _, port := range lookalikes {
			table.Add(chain, "-o", bridge, "-m physdev --physdev-out", port, "--physdev-is-bridged -j RETURN")
		}
		for _, port := range instances {
			table.Add(chain, "-o", bridge, "-m physdev --physdev-out", port, "--physdev-is-bridged", bridged)
		}
		// A routed packet's port is not known yet. One that turns round on the same link is a neighbour going
		// through the host; one from elsewhere may be the host's own business as a router, unless it is for an instance.
		if slices.ContainsFunc(f.inventory.Networks, func(n facts.LXDNetwork) bool { return n.Name == bridge }) {
			table.Add(chain, "-o", bridge, isRouted, routed)
		} else {
			table.Add(chain, "-i", bridge, "-o", bridge, isRouted, routed)
		}
	}
	if match, some := f.match(f.routedByAddress(), "dst"); some {
		table.Add(chain, isRouted, match, routed)
	}
}

// routedByAddress lists the addresses of instances whose link may not tell: those on a
// shared bridge, and those with a routed NIC, whose link gets its name only as they start.
func (f firewall) routedByAddress() []netip.Prefix {
	var prefixes []netip.Prefix
	for _, instance := range f.inventory.Instances {
		for _, nic := range instance.NICs {
			var addresses []netip.Addr
			if nic.Type == facts.Routed {
				addresses = nic.Static
			} else if nic.Type == facts.Bridged && slices.Contains(f.shared, nic.Parent) {
				addresses = f.inventory.plausible(nic)
			}
			for _, addr := range addresses {
				prefixes = append(prefixes, spec.Single(addr))
			}
		}
	}
	return prefixes
}

// guards reports whether outside traffic to a NIC passes through our filter.
func (p *planner) guards(nic facts.NIC, private []string) bool {
	nameable := nic.Port == "" || rules.CanName(nic.Port)
	if nic.Type == facts.Bridged {
		return slices.Contains(private, nic.Parent) || slices.Contains(p.shared, nic.Parent) && nameable
	}
	return (nic.Type == facts.Routed || nic.Type == facts.P2P) && nameable
}

// checkFilter refuses to promise a filter for an instance whose traffic goes around it.
func (p *planner) checkFilter() {
	const fix = "use a Linux bridge, or filter inside the instance instead"
	allowlisted := p.config.Spec.Allowlist.Restricted()
	if parent, _ := p.host.Link(p.Attachment.Parent); allowlisted && parent.Kind == facts.OVSBridge {
		p.report(Blocking, spec.Error{Option: spec.FirewallAllowlist, Cause: "can't be enforced on the OVS bridge " + parent.Name, Fix: fix})
	}
	p.checkIPIPFans()
	restrictedBy := map[spec.Ref]spec.Name{}
	for _, forward := range p.Forwards {
		if forward.From.Restricted() {
			restrictedBy[forward.instance.Ref] = forward.Option
		}
	}
	for ref := range p.inherited {
		restrictedBy[ref] = cmp.Or(restrictedBy[ref], spec.Expose)
	}
	for _, controller := range p.Controllers {
		if controller.Allow.Restricted() && !controller.Exposed {
			restrictedBy[controller.Instance] = spec.ExposeController
		}
	}
	private := p.inventory.private()
	for _, instance := range p.inventory.Instances {
		option, restricted := restrictedBy[instance.Ref]
		if allowlisted {
			option, restricted = spec.FirewallAllowlist, true
		}
		for _, nic := range instance.NICs {
			if nic.Type == facts.OVN {
				p.checkOVN(instance.Ref, nic, restrictedBy[instance.Ref], private)
			} else if restricted && !p.guards(nic, private) {
				p.report(Blocking, spec.Error{
					Option: option, Fix: fix,
					Cause: fmt.Sprintf("can't be enforced for %s, whose NIC %s (%s on %s) bypasses the host's filter", instance.Ref, nic.Device, nic.Type, nic.Parent),
				})
			}
		}
	}
}

// FacesOutward reports whether one of the host's addresses is on a link that other machines are on.
func (p Plan) FacesOutward(addr netip.Addr) bool {
	link, found := p.inventory.network.LinkWith(addr)
	return found && !slices.Contains(p.inventory.private(), link.Name)
}
