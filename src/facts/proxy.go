package facts

import (
	"net/netip"

	"lxd-hostnet/src/spec"
)

// Proxy is a proxy device of ours.
type Proxy struct {
	Name string `json:"name"`
	// Listen has no address for a socket on all of them. It is zero if an edit has made it something else.
	Listen      spec.Listen `json:"listen,omitzero"`
	Target      netip.Addr  `json:"target"`
	TargetPorts spec.Ports  `json:"target-ports,omitzero"`
	NAT         bool        `json:"nat,omitempty"`
	// Edited means that it has keys that we did not give it.
	Edited bool `json:"edited,omitempty"`
}

// ProxyPrefix starts the name of each of our devices.
const ProxyPrefix = "hostnet-"

// ProxyProgram is the Program of a userspace device's socket. LXD's own sockets are those of "lxd".
const ProxyProgram = "lxd forkproxy"

// AddressPin is the ipv4.address that we gave a NIC, since NAT mode takes a static one.
type AddressPin struct {
	Device  string     `json:"device"`
	Address netip.Addr `json:"address"`
}
