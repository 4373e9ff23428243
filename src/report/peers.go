package report

import (
	"cmp"
	"fmt"
	"net/netip"

	"lxd-hostnet/src/plan"
	"lxd-hostnet/src/spec"
)

// Way is the route that traffic takes to a peer.
type Way string

// The routes.
const (
	Direct    Way = "direct"
	Tunneled  Way = "vxlan"
	Undecided Way = "vxlan until it answers a probe"
	ByRouter  Way = "by the router's routes"
)

// Peer is another host in routed mode.
type Peer struct {
	Unit    string       `json:"unit,omitempty"`
	Address netip.Addr   `json:"address"`
	Subnet  netip.Prefix `json:"subnet,omitzero"`
	Way     Way          `json:"way"`
}

func peers(o plan.Outcome) []Peer {
	described := []Peer{}
	for _, peer := range o.Plan.Peers {
		route := Direct
		switch {
		case !peer.Decided:
			route = Undecided
		case peer.Tunneled:
			route = Tunneled
		case peer.Link == "":
			route = ByRouter
		}
		described = append(described, Peer{peer.Name, peer.Address, peer.Subnet, route})
	}
	return described
}

func routerRoutes(o plan.Outcome) []string {
	routes := []string{}
	add := func(subnet netip.Prefix, host netip.Addr) {
		if subnet.IsValid() && host.IsValid() {
			routes = append(routes, fmt.Sprintf("ip route add %s via %s", subnet, host))
		}
	}
	add(o.Plan.Subnet, o.Plan.Address)
	for _, peer := range o.Plan.Peers {
		add(peer.Subnet, peer.Address)
	}
	return routes
}

func (p Peer) row() string {
	subnet := "no subnet"
	if p.Subnet.IsValid() {
		subnet = p.Subnet.String()
	}
	return fmt.Sprintf("%s\t%s\t%s\t%s", p.Address, cmp.Or(p.Unit, "-"), subnet, p.Way)
}

func (s Status) peerSummary() string {
	if s.Mode != spec.Routed {
		return ""
	}
	text, tunneled := "", 0
	if s.Subnet.IsValid() {
		text = " " + s.Subnet.String()
	}
	for _, peer := range s.Peers {
		if peer.Way == Tunneled || peer.Way == Undecided {
			tunneled++
		}
	}
	return fmt.Sprintf("%s with %s, %d by VXLAN", text, plan.Count(len(s.Peers), "peer"), tunneled)
}
