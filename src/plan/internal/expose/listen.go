package expose

import (
	"net/netip"
	"slices"

	"lxd-hostnet/src/plan/internal/draft"
	"lxd-hostnet/src/spec"
)

// Listens spells out where a forward listens: each entry has an address, or is one family's wildcard.
func (r *Result) Listens(listen spec.Listen) []spec.Listen {
	addresses := []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()}
	switch {
	case listen.Specific():
		return []spec.Listen{listen}
	case len(r.request.Config.Spec.ExposeAddress) > 0:
		addresses = r.exposedAddresses()
	}
	var listens []spec.Listen
	for _, addr := range addresses {
		if listen.Covers(addr) {
			listens = append(listens, spec.Listen{Address: addr, Ports: listen.Ports, Protocol: listen.Protocol})
		}
	}
	return listens
}

// exposedAddresses lists those of the host's addresses that expose-address picks.
func (r *Result) exposedAddresses() []netip.Addr {
	var addresses []netip.Addr
	for _, selector := range r.request.Config.Spec.ExposeAddress {
		addresses = append(addresses, slices.DeleteFunc(r.topo.Selected(selector), func(addr netip.Addr) bool { return slices.Contains(addresses, addr) })...)
	}
	return addresses
}

// checkExposeAddress accepts entries that match nothing, since one config serves unlike hosts, but not a list of only those.
func (s *stage) checkExposeAddress() {
	selectors := s.request.Config.Spec.ExposeAddress
	if len(selectors) > 0 && len(s.exposedAddresses()) == 0 {
		s.draft.Block(draft.Issue{
			Code:   draft.ExposeAddressUnmatched,
			Option: spec.ExposeAddress, Entry: spec.Join(selectors, ","), Cause: "matches none of this host's addresses",
			Fix: "name one that `ip address` shows, or leave it empty for all",
		})
	}
}
