package plan

import (
	"net/netip"
	"slices"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/mapping"
	"lxd-hostnet/src/spec"
	"lxd-hostnet/src/state"
)

// planMappings tells clients, on each controller's instance, which host ports lead to it.
func (p *planner) planMappings() {
	wanted := map[spec.Ref]mapping.Mapping{}
	advertised := p.advertised()
	for i := range p.Controllers {
		controller := &p.Controllers[i]
		controller.Mapping = p.mappingOf(controller.Instance)
		if len(controller.Mapping.Ports) > 0 {
			controller.Mapping.Advertised, controller.Mapping.Alias = advertised, controller.Ports.Spare
			wanted[controller.Instance] = controller.Mapping
		}
	}
	if p.host.LXD == nil {
		return
	}
	for _, instance := range p.inventory.Instances {
		p.planAlias(instance, wanted[instance.Ref].Alias)
		p.planMapping(instance, wanted[instance.Ref])
	}
}

// planMapping leaves an exposed controller alone while it is stopped, or on its way down or up:
// LXD fails a start, stop or restart that meets an edit. Clients ignore a stopped controller.
func (p *planner) planMapping(instance facts.Instance, want mapping.Mapping) {
	subject, value := "the mapping of "+instance.Ref.String(), ""
	if len(want.Ports) > 0 {
		value = want.Encode()
	}
	if value == "" && instance.Mapping == "" {
		return
	}
	if p.Memory.Controllers[instance.ID()] != (state.Allocation{}) {
		asWeLeftIt := p.keptBefore()[subject].Digest == digestOf([]string{instance.ID(), instance.Mapping})
		if !instance.Running || asWeLeftIt && p.onlyLostAddresses(instance.Mapping, want) && !p.insists() {
			p.keepAsBefore(subject)
			return
		}
	}
	p.keep(subject, ordinary, []string{instance.ID(), value}, func() {
		if value != instance.Mapping {
			p.add(SetInstanceKey{instance.Ref, mapping.Key, value}, SetInstanceKey{instance.Ref, mapping.Key, instance.Mapping})
		}
	})
}

// onlyLostAddresses reports whether all that want lacks of the published mapping is addresses that no instance has now.
func (p *planner) onlyLostAddresses(published string, want mapping.Mapping) bool {
	had, err := mapping.Decode(published)
	if err != nil || !want.Within(had) {
		return false
	}
	lost := slices.DeleteFunc(had.Addresses, func(addr netip.Addr) bool { return slices.Contains(want.Addresses, addr) })
	return len(lost) > 0 && !slices.ContainsFunc(lost, func(addr netip.Addr) bool { return len(p.Claimants(addr)) > 0 })
}

func (p *planner) mappingOf(controller spec.Ref) mapping.Mapping {
	var m mapping.Mapping
	appendNew := func(list []netip.Addr, addr netip.Addr) []netip.Addr {
		if addr.IsUnspecified() || slices.Contains(list, addr) {
			return list
		}
		return append(list, addr)
	}
	for _, forward := range p.Forwards {
		if forward.Option == spec.Expose || forward.isSpare() || forward.Target != controller || len(forward.Translations) == 0 {
			continue
		}
		if forward.TargetPorts.First == spec.ControllerJumpPort {
			m.JumpPort = forward.Listen.Ports.First
		} else {
			m.Ports = append(m.Ports, mapping.Port{Instance: forward.TargetPorts.First, Host: forward.Listen.Ports.First})
		}
		for _, translation := range forward.Translations {
			m.Addresses, m.Hosts = appendNew(m.Addresses, translation.Target), appendNew(m.Hosts, translation.Listen.Address)
		}
	}
	return m
}
