package plan

import (
	"fmt"
	"net/netip"
	"slices"

	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/spec"
	"lxd-hostnet/src/state"
)

// Our chains in the nat table.
var (
	natArrivals = rules.Host.Chain("PREROUTING")
	natLocal    = rules.Host.Chain("OUTPUT")
	natHairpins = rules.Host.Chain("POSTROUTING")
	natOutside  = rules.Host.Chain("OUTSIDE")
	natInside   = rules.Host.Chain("INSIDE")
)

const notToHost = "-m addrtype ! --dst-type LOCAL -j RETURN"

// natTable holds each forward twice: for outside sources, where the DNAT rule
// itself checks the source, and for the host and its instances, which always pass.
func (f firewall) natTable() *rules.Table {
	table := rules.NewTable(rules.TableID{Family: f.family, Name: rules.NAT}, rules.Host)
	outside, inside := f.natLeaves(false)
	f.addHairpins(table)
	if len(inside) == 0 && len(f.spareAddresses()) == 0 {
		return table
	}
	f.addSpares(table)
	table.AddTree(rules.Tree{Root: natOutside, Match: rules.ToPorts}, outside)
	table.AddTree(rules.Tree{Root: natInside, Match: rules.ToPorts}, inside)

	table.Hook("PREROUTING", natArrivals)
	table.Add(natArrivals, notToHost)
	table.Add(natArrivals, "-d", f.loopback(), "-j RETURN")
	f.sortArrivals(table, natArrivals, "-g "+natInside, "-g "+natOutside)

	table.Hook("OUTPUT", natLocal)
	table.Add(natLocal, notToHost)
	table.Add(natLocal, "! -d", f.loopback(), "-g", natInside)
	return table
}

// natLeaves returns the rules of the forwards on spare addresses, or of all others.
func (f firewall) natLeaves(spare bool) (outside, inside []rules.Leaf) {
	for _, forward := range f.Forwards {
		for _, t := range forward.Translations {
			if f.family.Has(t.Target) && forward.isSpare() == spare && forward.methodOf(t) == spec.DNAT {
				outside = append(outside, f.outsideLeaf(forward, t))
				inside = append(inside, leafFor(t, rules.Text(listenMatch(t.Listen), label(accepted, t), dnat(t))))
			}
		}
	}
	return outside, inside
}

func (f firewall) loopback() string {
	if f.family == rules.IPv4 {
		return "127.0.0.0/8"
	}
	return "::1/128"
}

func (f firewall) outsideLeaf(forward Forward, t state.Translation) rules.Leaf {
	leaf := leafFor(t)
	sources := f.sourcesOf(forward)
	if admitted, anyone := f.admitted(sources); anyone {
		leaf.Rules = append(leaf.Rules, rules.Text(listenMatch(t.Listen), admitted, label(accepted, t), dnat(t)))
	}
	if sources.Restricted() {
		// Left untranslated, the packet meets a closed port. The rule is there to count.
		leaf.Rules = append(leaf.Rules, rules.Text(listenMatch(t.Listen), label(refused, t), "-j RETURN"))
	}
	return leaf
}

func leafFor(t state.Translation, texts ...string) rules.Leaf {
	return rules.Leaf{Protocol: t.Listen.Protocol, Ports: t.Listen.Ports, Rules: texts}
}

func listenMatch(listen spec.Listen) string {
	if listen.Specific() {
		return rules.Text(rules.ToAddress(listen.Address), rules.ToPorts(listen.Protocol, listen.Ports))
	}
	return rules.ToPorts(listen.Protocol, listen.Ports)
}

func dnat(t state.Translation) string {
	to := netip.AddrPortFrom(t.Target, t.TargetPorts.First).String()
	switch {
	case t.TargetPorts == t.Listen.Ports:
		to = t.Target.String()
	case t.TargetPorts.Len() > 1:
		// With a base after the slash, the kernel shifts each port; without, it picks any in the range.
		to = fmt.Sprintf("%s-%d/%d", to, t.TargetPorts.Last, t.Listen.Ports.First)
	}
	return "-j DNAT --to-destination " + to
}

// addHairpins masquerades a forwarded connection from the target's own subnet,
// whose replies would otherwise bypass the host. Other clients keep their address.
func (f firewall) addHairpins(table *rules.Table) {
	var subnets []netip.Prefix
	seen := map[netip.Addr]bool{}
	targets := map[netip.Prefix][]netip.Prefix{}
	for _, forward := range f.Forwards {
		for _, t := range forward.Translations {
			if !f.family.Has(t.Target) || seen[t.Target] || forward.methodOf(t) == spec.ProxyUserspace {
				continue
			}
			seen[t.Target] = true
			target, subnet := netip.PrefixFrom(t.Target, t.Target.BitLen()), f.inventory.subnet(forward.instance.NICs[0], t.Target)
			if !subnet.IsValid() || slices.Contains(f.shared, forward.instance.NICs[0].Parent) {
				// A routed NIC has no neighbours, and on a shared bridge, replies to them pass through iptables.
				subnet = target
			}
			if targets[subnet] == nil {
				subnets = append(subnets, subnet)
			}
			targets[subnet] = append(targets[subnet], target)
		}
	}
	if len(subnets) > 0 {
		table.Hook("POSTROUTING", natHairpins)
	}
	for _, subnet := range subnets {
		toTargets, _ := f.match(targets[subnet], "dst")
		table.Add(natHairpins, "-s", subnet.String(), "-m conntrack --ctstate DNAT", toTargets, "-j MASQUERADE")
	}
}
