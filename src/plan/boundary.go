package plan

import (
	"fmt"
	"net/netip"
	"slices"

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

// sortArrivals ends a chain with one verdict for packets from instances, and another for the rest.
func (f firewall) sortArrivals(table *rules.Table, chain, inside, outside string) {
	for _, link := range f.inventory.private() {
		table.Add(chain, "-i", link, inside)
	}
	table.Add(chain, outside)
}

// sortDepartures gives a verdict to packets that leave for an instance.
func (f firewall) sortDepartures(table *rules.Table, chain, verdict string) {
	table.Chains[chain] = nil
	for _, link := range f.inventory.private() {
		table.Add(chain, "-o", link, verdict)
	}
}

// guards reports whether outside traffic to a NIC passes through our filter.
func (inv inventory) guards(nic facts.NIC, private []string) bool {
	if nic.Type == facts.Bridged {
		return slices.Contains(private, nic.Parent)
	}
	return (nic.Type == facts.Routed || nic.Type == facts.P2P) && (nic.Port == "" || slices.Contains(private, nic.Port))
}

// checkFilter refuses to promise a filter for an instance whose traffic goes around it.
func (p *planner) checkFilter() {
	restrictedBy := map[spec.Ref]spec.Name{}
	for _, forward := range p.Forwards {
		if forward.From.Restricted() {
			restrictedBy[forward.instance.Ref] = forward.Option
		}
	}
	private := p.inventory.private()
	for _, instance := range p.inventory.Instances {
		option, restricted := restrictedBy[instance.Ref]
		if p.config.Spec.Allowlist.Restricted() {
			option, restricted = spec.FirewallAllowlist, true
		}
		for _, nic := range instance.NICs {
			if restricted && !p.inventory.guards(nic, private) {
				p.report(Blocking, spec.Error{
					Option: option,
					Cause:  fmt.Sprintf("can't be enforced for %s, whose NIC %s (%s on %s) bypasses the host's filter", instance.Ref, nic.Device, nic.Type, nic.Parent),
					Fix:    "move it to a bridge that LXD manages, or filter inside it instead",
				})
			}
		}
	}
}

// FacesOutward reports whether one of the host's addresses is on a link that other machines are on.
func (p Plan) FacesOutward(addr netip.Addr) bool {
	private := p.inventory.private()
	return slices.ContainsFunc(p.inventory.network.Links, func(link facts.Link) bool {
		return !slices.Contains(private, link.Name) && slices.ContainsFunc(link.Addresses, func(a netip.Prefix) bool { return a.Addr() == addr })
	})
}
