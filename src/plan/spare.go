package plan

import (
	"net/netip"
	"slices"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/mapping"
	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/spec"
	"lxd-hostnet/src/state"
)

// A spare address is an alias inside its controller only so that LXD reports it, and Juju dials it.
// Its traffic is translated to the controller's own address, under the same rules as any forward.

// Our chains for spare addresses, in the nat table. Other forwards don't answer there, so they are apart.
var (
	natSpares       = rules.Host.Chain("SPARES")
	natSpareOutside = rules.Host.Chain("SPARE-OUTSIDE")
	natSpareInside  = rules.Host.Chain("SPARE-INSIDE")
)

// spares lists the entries of controller-address that this host may use, those that name it first.
func (p *planner) spares() []netip.Addr {
	var named, bare []netip.Addr
	for _, entry := range p.config.Spec.ControllerAddress {
		own := slices.Contains(p.inventory.local, entry.Address) || slices.Contains(p.trustedSources, spec.Single(entry.Address))
		switch {
		case own:
			p.report(Blocking, spec.Error{
				Option: spec.ControllerAddress, Entry: entry.String(), Cause: "that is a host's own address: a controller that had it would lose LXD, and take the host's SSH",
				Fix: "use a spare one that the provider routes to the host",
			})
			continue
		case slices.Contains(p.inventory.local, entry.Host):
			named = append(named, entry.Address)
		case !entry.Host.IsValid():
			bare = append(bare, entry.Address)
		default:
			continue
		}
		if entry.Address.IsPrivate() {
			p.report(Warning, spec.Error{
				Option: spec.ControllerAddress, Entry: entry.String(), Cause: entry.Address.String() + " is private, so Juju may pick it for the controller's database, or refuse to choose",
				Fix: "prefer a public address; or set juju-ha-space on Juju 3.6, or bind the controller's dbcluster endpoint on Juju 4",
			})
		}
	}
	return slices.Concat(named, bare)
}

// allocateSpares lets a controller keep its address, which Juju has published. One that another member's has is not free.
func (p *planner) allocateSpares(exposed []facts.Instance) {
	free := p.spares()
	take := func(id string, addr netip.Addr) {
		allocation := p.Memory.Controllers[id]
		allocation.Spare, free = addr, slices.DeleteFunc(free, func(a netip.Addr) bool { return a == addr })
		p.Memory.Controllers[id] = allocation
	}
	for _, instance := range exposed {
		published, _ := mapping.Decode(instance.Mapping) // it may have come from another member
		for _, kept := range []netip.Addr{p.memory.Controllers[instance.ID()].Spare, published.Alias} {
			if slices.Contains(free, kept) {
				take(instance.ID(), kept)
				break
			}
		}
	}
	free = slices.DeleteFunc(free, func(addr netip.Addr) bool { return slices.Contains(p.inventory.AliasesElsewhere, addr) })
	for _, instance := range exposed {
		if !p.Memory.Controllers[instance.ID()].Spare.IsValid() && len(free) > 0 {
			take(instance.ID(), free[0])
		}
	}
}

func (p *planner) spareForwards(instance facts.Instance, spare netip.Addr) []Forward {
	if !spare.IsValid() {
		return nil
	}
	ports := state.Allocation{API: spec.ControllerAPIPort, SSH: spec.ControllerLoginPort}
	if !p.linesGovernJump(instance) {
		ports.Jump = spec.ControllerJumpPort
	}
	forwards := forwardsTo(instance, ports)
	for i := range forwards {
		forwards[i].Option, forwards[i].Listen.Address = spec.ControllerAddress, spare
	}
	return forwards
}

func (f Forward) isSpare() bool { return f.Option == spec.ControllerAddress }

// planAlias adds a controller's spare address again after each of its starts, and removes one that it no longer has.
func (p *planner) planAlias(instance facts.Instance, want netip.Addr) {
	if !instance.Running || instance.Unread || len(instance.NICs) == 0 {
		return
	}
	nic := instance.NICs[0]
	if old, _ := mapping.Decode(instance.Mapping); old.Alias != want && slices.Contains(nic.Addresses, old.Alias) {
		p.add(SetAlias{instance.Ref, nic.Name, old.Alias, false})
	}
	if want.IsValid() && !slices.Contains(nic.Addresses, want) {
		p.add(SetAlias{instance.Ref, nic.Name, want, true}, SetAlias{instance.Ref, nic.Name, want, false})
	}
}

// spareAddresses lists those that are in use here.
func (f firewall) spareAddresses() []netip.Addr {
	var spares []netip.Addr
	for _, controller := range f.Controllers {
		if f.family.Has(controller.Ports.Spare) {
			spares = append(spares, controller.Ports.Spare)
		}
	}
	return spares
}

// addSpares comes first in the chains for arrivals and for the host's own traffic.
func (f firewall) addSpares(table *rules.Table) {
	spares := f.spareAddresses()
	if len(spares) == 0 {
		return
	}
	for _, spare := range spares {
		table.Add(natArrivals, rules.ToAddress(spare), "-g", natSpares)
		table.Add(natLocal, rules.ToAddress(spare), "-g", natSpareInside)
	}
	f.sortArrivals(table, natSpares, "-g "+natSpareInside, "-g "+natSpareOutside)
	outside, inside := f.natLeaves(true)
	table.AddTree(rules.Tree{Root: natSpareOutside, Match: rules.ToPorts}, outside)
	table.AddTree(rules.Tree{Root: natSpareInside, Match: rules.ToPorts}, inside)
}
