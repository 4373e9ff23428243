package state

import "net/netip"

// Mesh is what the peer relation says of the other hosts. It is stored so that a boot needs no controller.
type Mesh struct {
	// Address is the one that other hosts reach this one by.
	Address netip.Addr `json:"address,omitzero"`
	// Allocated is this host's part of routed-pool, once the leader has given it one.
	Allocated netip.Prefix `json:"allocated,omitzero"`
	Peers     []Peer       `json:"peers,omitempty"`
}

// Peer is another host.
type Peer struct {
	Name    string       `json:"name,omitempty"` // its unit
	Address netip.Addr   `json:"address"`
	Subnet  netip.Prefix `json:"subnet,omitzero"` // its instances'; unset if it has none
}
