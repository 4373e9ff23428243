package plan

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"lxd-hostnet/src/facts"
)

// ErrNewLease ends a proof at once: waiting will not bring the old address back.
var ErrNewLease = errors.New("DHCP gave another address")

// Missing says what the new link does not have yet of what the old one had.
func (s Prove) Missing(layer3 facts.Layer3, manager facts.Manager) error {
	switch {
	case manager.NetworkFile == "":
		return fmt.Errorf("networkd does not manage %s", s.To)
	case s.Manager.Lease.IsValid() && !manager.Lease.IsValid():
		return fmt.Errorf("%s got no DHCP lease", s.To)
	case s.Manager.Lease.IsValid() && manager.Lease != s.Manager.Lease:
		return fmt.Errorf("%w: %s for %s, where %s had %s", ErrNewLease, manager.Lease, s.To, s.From, s.Manager.Lease)
	case s.Manager.Settled && !manager.Settled:
		return fmt.Errorf("networkd has not finished with %s", s.To)
	}
	for _, address := range s.Layer3.Addresses {
		if !slices.ContainsFunc(layer3.Addresses, func(a facts.Address) bool { return a.Prefix == address.Prefix }) {
			return fmt.Errorf("%s lacks the address %s", s.To, address.Prefix)
		}
	}
	have := make(map[facts.RouteKey]bool, len(layer3.Routes))
	for _, route := range layer3.Routes {
		have[route.RouteKey] = true
	}
	for _, route := range s.Layer3.Routes {
		if !have[route.RouteKey] && route.Origin != facts.FromKernel {
			return fmt.Errorf("%s lacks the route to %s", s.To, route.RouteKey)
		}
	}
	// A router may take minutes to advertise its DNS servers again, so those count only if there are no others.
	advertised := func(server netip.Addr) bool {
		return server.Is6() && slices.ContainsFunc(s.Manager.DNS, netip.Addr.Is4)
	}
	for _, server := range s.Manager.DNS {
		if !slices.Contains(manager.DNS, server) && !advertised(server) {
			return fmt.Errorf("%s lacks the DNS server %s", s.To, server)
		}
	}
	return nil
}
