package plan

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/spec"
)

// inventory is LXD's instances, with only the addresses that we believe.
type inventory struct {
	facts.LXD
	network facts.Network
	local   []netip.Addr
	// owners gives each believed address its instance.
	owners map[netip.Addr]spec.Ref
	// rivals lists the instances that claim each address.
	rivals map[netip.Addr][]spec.Ref
}

func newInventory(lxd facts.LXD, network facts.Network) inventory {
	inv := inventory{
		LXD: lxd, network: network, local: network.Addresses(),
		owners: map[netip.Addr]spec.Ref{}, rivals: map[netip.Addr][]spec.Ref{},
	}
	assigned := map[netip.Addr]spec.Ref{}
	for _, instance := range lxd.Instances {
		for _, nic := range instance.NICs {
			for _, addr := range inv.plausible(nic) {
				if !slices.Contains(inv.rivals[addr], instance.Ref) {
					inv.rivals[addr] = append(inv.rivals[addr], instance.Ref)
				}
				if slices.Contains(nic.Static, addr) {
					assigned[addr] = instance.Ref
				}
			}
		}
	}
	for addr, claimants := range inv.rivals {
		if owner, ok := assigned[addr]; ok {
			inv.owners[addr] = owner
		} else if len(claimants) == 1 {
			inv.owners[addr] = claimants[0]
		}
	}
	return inv
}

// plausible drops the addresses that a NIC can't rightly have: an instance can claim any.
func (inv inventory) plausible(nic facts.NIC) []netip.Addr {
	return slices.DeleteFunc(slices.Clone(nic.Addresses), func(addr netip.Addr) bool {
		switch {
		case slices.Contains(inv.local, addr):
			return true
		case nic.Type == facts.Bridged || nic.Type == facts.Macvlan:
			return !inv.subnet(nic, addr).IsValid()
		}
		return nic.Type != facts.Routed || !slices.Contains(nic.Static, addr)
	})
}

// subnet returns the network of the NIC's bridge that holds addr, if any does.
func (inv inventory) subnet(nic facts.NIC, addr netip.Addr) netip.Prefix {
	bridge, _ := inv.network.Link(nic.Parent)
	for _, prefix := range bridge.Addresses {
		if prefix.Contains(addr) {
			return prefix.Masked()
		}
	}
	return netip.Prefix{}
}

// addresses lists the believed addresses of some of an instance's NICs.
func (inv inventory) addresses(instance spec.Ref, nics ...facts.NIC) []netip.Addr {
	var owned []netip.Addr
	for _, nic := range nics {
		for _, addr := range nic.Addresses {
			if inv.owners[addr] == instance && !slices.Contains(owned, addr) {
				owned = append(owned, addr)
			}
		}
	}
	return owned
}

// targets picks the one address of each family that forwards go to: the
// steadiest on the first NIC. If there is none, it says why.
func (inv inventory) targets(instance facts.Instance) (targets []netip.Addr, whyNot string) {
	if !instance.Running {
		return nil, "is not running"
	}
	if len(instance.NICs) == 0 {
		return nil, "has no NIC"
	}
	nic := instance.NICs[0]
	candidates := inv.addresses(instance.Ref, nic)
	slices.SortStableFunc(candidates, func(a, b netip.Addr) int { return steadiness(nic, b) - steadiness(nic, a) })
	for _, family := range rules.Families {
		if at := slices.IndexFunc(candidates, family.Has); at >= 0 {
			targets = append(targets, candidates[at])
		}
	}
	for _, addr := range nic.Addresses {
		if rivals := inv.rivals[addr]; len(rivals) > 1 && !slices.ContainsFunc(targets, rules.FamilyOf(addr).Has) {
			return targets, fmt.Sprintf("shares %s with another instance (%s)", addr, spec.Join(rivals, ", "))
		}
	}
	if len(targets) == 0 {
		return nil, fmt.Sprintf("has no address in the network of %s yet", nic.Device)
	}
	return targets, ""
}

// steadiness ranks what LXD assigned above what comes from the MAC, and that above temporary addresses.
func steadiness(nic facts.NIC, addr netip.Addr) int {
	if slices.Contains(nic.Static, addr) {
		return 2
	}
	if mac, err := net.ParseMAC(nic.MAC); err == nil && addr.Is6() && bytes.HasSuffix(addr.AsSlice(), append([]byte{0xff, 0xfe}, mac[3:]...)) {
		return 1
	}
	return 0
}

// OwnerOf finds the instance and NIC that we believe to have an address.
func (p Plan) OwnerOf(addr netip.Addr) (facts.Instance, facts.NIC, bool) {
	instance, _ := p.inventory.Find(p.inventory.owners[addr])
	at := slices.IndexFunc(instance.NICs, func(nic facts.NIC) bool { return slices.Contains(nic.Addresses, addr) })
	if at < 0 {
		return facts.Instance{}, facts.NIC{}, false
	}
	return instance, instance.NICs[at], true
}

// Claimants lists the instances that say they have an address, and could.
func (p Plan) Claimants(addr netip.Addr) []spec.Ref { return p.inventory.rivals[addr] }

// AddressesOf lists those of an instance's addresses that we believe.
func (p Plan) AddressesOf(instance facts.Instance) []netip.Addr {
	return p.inventory.addresses(instance.Ref, instance.NICs...)
}

// IsPrivate reports whether a link has only instances behind it.
func (p Plan) IsPrivate(link string) bool { return slices.Contains(p.inventory.private(), link) }
