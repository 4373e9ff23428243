package survey

import (
	"fmt"
	"math"
	"net/netip"
	"slices"

	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/spec"
	"lxd-hostnet/src/trace"
)

// keepRedirectedSockets leaves each proxy device to whose socket a rule sends other ports. NAT happens once, so a forward would not get those.
func (s *survey) keepRedirectedSockets() {
	if s.config.ExposeMethod == spec.ProxyUserspace {
		return
	}
	for _, o := range s.going() {
		for _, path := range o.ingressPaths {
			if path.target.IsValid() {
				continue
			}
			if claim, found := s.redirectTo(path.listen); found {
				o.leave(fmt.Sprintf("%s sends port %s to it, and would not reach a forward; write an expose line for that port, delete that rule, and import again", claim.Rule, claim.Ports))
			}
		}
	}
}

func (s *survey) redirectTo(socket spec.Listen) (trace.Claim, bool) {
	for _, addr := range append(s.host.Addresses(), loopbacks[0].Addr().Next(), loopbacks[1].Addr()) {
		link, _ := s.host.LinkWith(addr)
		for _, from := range slices.Compact([]trace.Side{s.host.Side(link.Name, s.host.UplinkOf(link.Name), rules.FamilyOf(addr)), {}}) {
			arrival := trace.Connection{Protocol: socket.Protocol, Dialled: netip.AddrPortFrom(addr, 0), From: from}
			for claim := range s.firewall.Claims(arrival, spec.Ports{First: 1, Last: math.MaxUint16}) {
				staysOnHost := !claim.To.IsValid() || claim.To.IsLoopback() || slices.Contains(s.host.Addresses(), claim.To)
				if staysOnHost && claim.ToPorts.Overlaps(socket.Ports) {
					return claim, true
				}
			}
		}
	}
	return trace.Claim{}, false
}
