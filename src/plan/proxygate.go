package plan

import (
	"slices"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/spec"
	"lxd-hostnet/src/state"
)

// Our chains for our own proxy devices, in the mangle table. They see a packet before LXD's DNAT and its sockets do.
var (
	gateArrivals = rules.Host.Chain("DEVICES")
	gateOutside  = rules.Host.Chain("DEVICES-OUTSIDE")
	gateInside   = rules.Host.Chain("DEVICES-INSIDE")
)

// gateProxies opens a device's port only while the device is exactly as planned. One that is
// coming, going or waiting for its instance is closed: it may have another list, or lead to an old address.
func (f firewall) gateProxies(table *rules.Table) {
	var outside, inside []rules.Leaf
	open := map[facts.Proxy]spec.Ref{}
	var closed []spec.Listen
	for _, forward := range f.Forwards {
		if f.isProxied(forward) && !forward.Withdrawn && len(forward.proxies) == 0 {
			closed = append(closed, f.listens(forward.Listen)...) // its instance may bring a device along from elsewhere
		}
		for _, proxy := range forward.proxies {
			if !f.isInPlace(forward, proxy) {
				closed = append(closed, proxy.Listen)
			} else if open[proxy] = forward.instance.Ref; f.receives(proxy.Listen) {
				out, in := f.gateLeaves(forward, proxy)
				outside, inside = append(outside, out), append(inside, in)
			}
		}
	}
	foreign := f.foreignListeners()
	for _, instance := range f.inventory.Instances {
		for _, proxy := range instance.Proxies {
			// The port of a device that does not run may have become one of the host's own services.
			overlaps := func(l facts.Listener) bool { return l.Overlaps(proxy.Listen) }
			runs := instance.Running && (proxy.NAT || slices.ContainsFunc(f.host.Listeners, func(l facts.Listener) bool { return overlaps(l) && l.Program == facts.ProxyProgram }))
			hosts := !runs && slices.ContainsFunc(foreign, overlaps)
			// Nor does it harm a device that runs, as when its instance is a stopped copy of the target.
			shadowed := !instance.Running && open[proxy] != spec.Ref{}
			if open[proxy] != instance.Ref && !hosts && !shadowed && !proxy.Listen.Ports.IsZero() {
				closed = append(closed, proxy.Listen)
			}
		}
	}
	for _, stray := range f.strays {
		closed = append(closed, stray.Listen)
	}
	var closing []rules.Leaf
	seen := map[spec.Listen]bool{}
	for _, listen := range closed {
		if f.receives(listen) && !seen[listen] {
			seen[listen] = true
			closing = append(closing, rules.Leaf{Protocol: listen.Protocol, Ports: listen.Ports, Rules: []string{listenMatch(listen) + " -j DROP"}})
		}
	}
	if len(closing)+len(outside) == 0 {
		return
	}
	table.AddTree(rules.Tree{Root: gateOutside, Match: rules.ToPorts}, slices.Concat(closing, outside))
	table.AddTree(rules.Tree{Root: gateInside, Match: rules.ToPorts}, slices.Concat(closing, inside))
	table.Hook("PREROUTING", gateArrivals)
	table.Add(gateArrivals, replies)
	table.Add(gateArrivals, notToHost)
	table.Add(gateArrivals, "-d", f.loopback(), "-j RETURN")
	table.Add(gateArrivals, "-i lo -g", gateInside)
	f.sortArrivals(table, gateArrivals, "-g "+gateInside, "-g "+gateOutside)
}

// Gated reports whether a host has, or has just had, devices of ours. Its plan then needs the names of the programs that hold ports.
func Gated(observed facts.Firewall) bool {
	for _, listing := range observed.Rules {
		if _, has := listing.Chains[gateArrivals]; has {
			return true
		}
	}
	return false
}

// receives reports whether packets of this family can be meant for listen.
func (f firewall) receives(listen spec.Listen) bool {
	return !listen.Address.IsValid() || f.family.Has(listen.Address)
}

func (f firewall) gateLeaves(forward Forward, proxy facts.Proxy) (outside, inside rules.Leaf) {
	const first = "-m conntrack --ctstate NEW"
	counted := forward.Translations[0]
	if at := slices.IndexFunc(forward.Translations, func(t state.Translation) bool { return f.family.Has(t.Target) }); at >= 0 {
		counted = forward.Translations[at]
	}
	match, sources := listenMatch(proxy.Listen), f.sourcesOf(forward)
	outside, inside = leafFor(counted), leafFor(counted, rules.Text(match, first, label(accepted, counted), "-j RETURN"))
	if admitted, anyone := f.admitted(sources); anyone {
		outside.Rules = []string{rules.Text(match, admitted, first, label(accepted, counted), "-j RETURN"), rules.Text(match, admitted, "-j RETURN")}
	}
	if sources.Restricted() {
		outside.Rules = append(outside.Rules, rules.Text(match, first, label(refused, counted), "-j DROP"), rules.Text(match, "-j DROP"))
	}
	return outside, inside
}

// foreignListeners lists the host's sockets, other than those of proxy devices, which LXD tells us of.
func (p *planner) foreignListeners() []facts.Listener {
	return slices.DeleteFunc(slices.Clone(p.host.Listeners), func(l facts.Listener) bool {
		return l.Program == facts.ProxyProgram || l.Program == "" && slices.ContainsFunc(p.inventory.Instances, func(instance facts.Instance) bool {
			return instance.Running && slices.ContainsFunc(instance.Proxies, func(proxy facts.Proxy) bool { return !proxy.NAT && proxy.Listen.Overlaps(l.Listen) })
		})
	})
}
